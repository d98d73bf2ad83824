"""Count correct verdicts on staged runs, or measure what a diagnosis costs.

python -m benchmarks.core.diagnosis development|held-out|milder [SEED]
python -m benchmarks.core.diagnosis cost
"""

import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.core import diagnosis_runs
from benchmarks.core.diagnosis_runs import StagedRun, Tables, binarise_targets
from benchmarks.timing import format_duration, measure_side_by_side, print_table
from slidewise.core import Classifier, Regressor
from slidewise.core.diagnosis import Diagnosis, Trouble


def diagnose_run(run: StagedRun, seed: int) -> Diagnosis:
    model = run.estimator(diagnose=True, seed=seed, **run.parameters)
    diagnosis: Diagnosis = model.fit(*run.data, validation=run.validation).diagnosis_
    if diagnosis.trouble != run.expected:
        print(f"{run.name}: {diagnosis}", file=sys.stderr)
    return diagnosis


def count_verdicts(runs: Iterable[StagedRun], seed: int) -> None:
    results = [(run, diagnose_run(run, seed)) for run in runs]
    print_table(
        ["Staged as", "Run", "Rows", "Verdict, if wrong", "Remedy"],
        (
            (
                run.expected,
                run.name,
                f"{len(run.data[1]):,}",
                "" if diagnosis.trouble == run.expected else diagnosis.trouble,
                ", ".join(f"{name}={value}" for name, value in diagnosis.options.items()),
            )
            for run, diagnosis in results
        ),
    )
    pairs = [(run.expected, diagnosis.trouble) for run, diagnosis in results]
    sound = [actual for expected, actual in pairs if expected is Trouble.HEALTHY]
    broken = [actual for expected, actual in pairs if expected is not Trouble.HEALTHY]
    print(f"Correct: {sum(expected == actual for expected, actual in pairs)} of {len(pairs)}")
    print(f"Sound runs called healthy: {sound.count(Trouble.HEALTHY)} of {len(sound)}")
    print(f"Broken runs called healthy: {broken.count(Trouble.HEALTHY)} of {len(broken)}")


def measure_cost() -> None:
    tables, rows = Tables(0), []
    plane = binarise_targets(tables.create_linear(20_000, 20, 1.0))
    cases = [
        ("noisy plane", Classifier, plane, {}),
        ("Friedman", Regressor, tables.create_friedman(20_000, 1.0), {}),
        ("wages", Regressor, tables.sample_public("AER/CPS1988", 20_000), {}),
    ]
    changes: list[dict[str, Any]] = [
        {"hidden": ()},
        {"learning_rate": 1e-6, "epochs": 20},
        *({"epochs": epochs} for epochs in (20, 10, 5, 1)),
        *({"validation_fraction": 0, "epochs": epochs} for epochs in (20, 10)),
    ]
    cases += [(f"noisy plane, {options}", Classifier, plane, options) for options in changes]
    for name, estimator, data, options in cases:
        fits = {str(on): partial(estimator(diagnose=on, **options).fit, *data) for on in (0, 1)}
        plain, diagnosed = measure_side_by_side(fits, repeats=3, warm_up=0).values()
        rows.append((name, format_duration(plain), f"{diagnosed / plain - 1:.0%}"))
    print_table(["20,000 rows", "Fit", "Extra for diagnose=True"], rows)


if __name__ == "__main__":
    part, seed = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with threadpool_limits(1):
        if part == "cost":
            measure_cost()
        else:
            count_verdicts(
                getattr(diagnosis_runs, f"list_{part.replace('-', '_')}_runs")(seed), seed
            )
