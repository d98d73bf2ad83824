"""Default held-out scores on small public tables, beside scikit-learn's MLP and linear models.

python -m benchmarks.core.defaults [development]
"""

import sys
import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.core.tables import DEVELOPMENT_TABLES, REPORTED_TABLES, Table, load_table
from benchmarks.timing import print_table
from slidewise.core import Classifier, Regressor

FOLD_COUNT = 5


def add_preprocessing(model: object) -> Pipeline:
    """One-hot encoding, mean imputation and standardisation, which `core` does by itself."""
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (encoder, make_column_selector(dtype_exclude="number")), remainder=SimpleImputer()
    )
    return make_pipeline(columns, StandardScaler(), model)


def create_models(is_classification: bool) -> list[object]:
    """Ours, the MLP and the linear model. The MLP's regression targets are standardised too."""
    if is_classification:
        peers = MLPClassifier(random_state=0), LogisticRegression(max_iter=1000)
        return [Classifier(), *map(add_preprocessing, peers)]
    mlp = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return [Regressor(), add_preprocessing(mlp), add_preprocessing(Ridge())]


def cross_validate(model: object, table: Table) -> tuple[float, float]:
    """The mean held-out accuracy or R^2, and the mean CPU seconds of a fit."""
    splitter = StratifiedKFold if table.is_classification else KFold
    start, scores = time.process_time(), []
    for training, test in splitter(FOLD_COUNT, shuffle=True, random_state=0).split(
        table.x, table.y
    ):
        fitted = clone(model).fit(table.x.iloc[training], table.y[training])
        scores.append(fitted.score(table.x.iloc[test], table.y[test]))
    return float(np.mean(scores)), (time.process_time() - start) / FOLD_COUNT


def main(names: list[str]) -> None:
    tables = [load_table(name) for name in names]
    results = np.array(
        [
            [cross_validate(m, table) for m in create_models(table.is_classification)]
            for table in tables
        ]
    )
    scores = np.column_stack([results[..., 0], results[:, 1:, 0].max(axis=1)])
    rows = [
        (
            name,
            str(len(table.y)),
            *(f"{score:.3f}" for score in row),
            f"{ours:.1f} s",
            f"{mlp:.1f} s",
        )
        for name, table, row, (ours, mlp, _) in zip(
            names, tables, scores, results[..., 1], strict=True
        )
    ]
    rows.append(("Mean", "", *(f"{score:.3f}" for score in scores.mean(axis=0)), "", ""))
    print_table(
        ["Table", "Rows", "core", "MLP", "Linear", "Better peer", "core fit", "MLP fit"], rows
    )
    gains = scores[:, 0] - scores[:, 3]
    print(f"Above both on {(gains > 1e-9).sum()} of {len(gains)}; smallest gain {gains.min():.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        main(DEVELOPMENT_TABLES if "development" in sys.argv else REPORTED_TABLES)
