"""`Classifier.fit` beside scikit-learn's `MLPClassifier` and a plain PyTorch loop.

python -m benchmarks.core.estimators DATA [THREADS]
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.core.tables import Split, read_mq2008, split_digits
from benchmarks.timing import format_duration, print_table
from slidewise.core import Classifier
from slidewise.core.arrays import Array

HIDDEN, BATCH, EPOCHS, SEEDS = 64, 64, 20, 5
RATE = 0.01  # core's default, which also suits the peers better than their own 0.001
Predict = Callable[[Array], Array]


def fit_core(x: Array, y: Array, seed: int) -> Predict:
    """It standardises, holds out a tenth, validates and calibrates."""
    return (
        Classifier(hidden=(HIDDEN,), epochs=EPOCHS, batch_size=BATCH, seed=seed).fit(x, y).predict
    )


def fit_core_on_all_rows(x: Array, y: Array, seed: int) -> Predict:
    """Exactly as many steps as the peers take."""
    model = Classifier((HIDDEN,), epochs=EPOCHS, batch_size=BATCH, seed=seed, validation_fraction=0)
    return model.fit(x, y).predict


def fit_sklearn(x: Array, y: Array, seed: int) -> Predict:
    model = MLPClassifier(
        (HIDDEN,), batch_size=BATCH, max_iter=EPOCHS, n_iter_no_change=EPOCHS, random_state=seed
    )
    predict: Predict = model.set_params(learning_rate_init=RATE).fit(x, y).predict
    return predict


def fit_torch(x: Array, y: Array, seed: int) -> Predict:
    """The fused optimiser and no DataLoader, which is PyTorch at its quickest without compiling."""
    torch.manual_seed(seed)
    network = torch.nn.Sequential(
        torch.nn.Linear(x.shape[1], HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, y.max() + 1)
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=RATE, fused=True)
    inputs, labels = torch.from_numpy(x), torch.from_numpy(y)
    for _ in range(EPOCHS):
        order = torch.randperm(len(x))
        for batch, targets in zip(
            inputs[order].split(BATCH), labels[order].split(BATCH), strict=True
        ):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(batch), targets).backward()
            optimiser.step()
    return lambda rows: network(torch.from_numpy(rows)).argmax(1).numpy()


FITS = {
    "core, all rows": fit_core_on_all_rows,
    "core, a tenth held out": fit_core,
    "scikit-learn": fit_sklearn,
    "PyTorch": fit_torch,
}


def compare_libraries(name: str, split: Callable[[int], Split]) -> Iterator[tuple[str, ...]]:
    """The libraries take turns, on features that are already standardised float32."""
    results: dict[str, list[tuple[float, float]]] = {library: [] for library in FITS}
    for seed in range(SEEDS):
        x, y, x_test, y_test = split(seed)
        scaler = StandardScaler().fit(x)
        x, x_test = scaler.transform(x), scaler.transform(x_test)
        for library, fit in FITS.items():
            start = time.perf_counter()
            predict = fit(x, y, seed)
            seconds = time.perf_counter() - start
            results[library].append((seconds, (predict(x_test) == y_test).mean()))
    ours = np.median(results["core, all rows"], axis=0)[0]
    for library, runs in results.items():
        seconds, accuracy = np.median(runs, axis=0)[0], np.mean(runs, axis=0)[1]
        yield name, library, format_duration(seconds), f"{seconds / ours:.2f}", f"{accuracy:.2%}"


def main(data: Path) -> None:
    letor = read_mq2008(data)
    print_table(
        ["Data", "Library", "Fit", "Relative time", "Test accuracy"],
        [
            *compare_libraries("digits", split_digits),
            *compare_libraries("MQ2008", lambda seed: letor),
        ],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    threads = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    torch.set_num_threads(threads)
    with threadpool_limits(threads):
        main(Path(sys.argv[1]))
