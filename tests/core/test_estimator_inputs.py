"""Data frames, sparse matrices, missing values and invalid input."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from slidewise.core import Classifier, Regressor
from slidewise.core.errors import InputError, ModelError
from slidewise.core.estimators import scaling

X = np.random.default_rng(0).normal(size=(200, 3))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
COLUMNS = {
    "size": [None if row % 7 == 0 else value for row, value in enumerate(X[:, 0].tolist())],
    "colour": [[None, "red", "blue", "grün"][row % 4] for row in range(200)],
    "day": [datetime.date(2020, 1, 1 + row % 28) if row % 9 else None for row in range(200)],
    "is_new": [[True, False, None][row % 3] for row in range(200)],
    "id": [f"item {row}" for row in range(200)],
}
PRICE = [
    2 * (size or 0) + 5 * (size is None) + 3 * (colour == "red")
    for size, colour in zip(COLUMNS["size"], COLUMNS["colour"], strict=True)
]


def replace_cell(array, index, value):
    result = array.astype(float if isinstance(value, float) else object)
    result[index] = value
    return result


@pytest.fixture(scope="module")
def frame_model():
    return Regressor((), epochs=200, validation_fraction=0).fit(pd.DataFrame(COLUMNS), PRICE)


def test_categories_and_missing_values_become_named_features(frame_model):
    assert frame_model.score(pd.DataFrame(COLUMNS), PRICE) > 0.999
    weights = dict(zip(frame_model.encoded_feature_names_, frame_model.coef_, strict=True))
    assert weights["size"] == pytest.approx(2, abs=0.01)
    assert weights["colour=red"] - weights["colour=blue"] == pytest.approx(3, abs=0.01)
    assert {"size is missing", "day", "day is missing"} < weights.keys()
    assert not any(name.startswith("id") for name in weights)


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"colour": pl.Categorical}),
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"colour": "category"}),
        pd.DataFrame(COLUMNS).assign(day=lambda frame: pd.to_datetime(frame.day, utc=True)),
        pd.DataFrame(COLUMNS).assign(day=lambda frame: pd.to_datetime(frame.day)),
        pd.DataFrame(COLUMNS).assign(
            size=[str(v or "N/A").replace(".", ",") for v in COLUMNS["size"]]
        ),
        pl.DataFrame(COLUMNS).cast({"day": pl.String}),
        list(zip(*COLUMNS.values(), strict=True)),
    ],
    ids=[
        "polars",
        "categorical",
        "nullable",
        "time zone",
        "NaT",
        "decimal commas",
        "ISO dates",
        "tuples",
    ],
)
def test_every_representation_of_a_table_gives_the_same_model(frame_model, frame):
    expected = frame_model.predict(pd.DataFrame(COLUMNS))
    model = Regressor(**frame_model.get_params()).fit(frame, PRICE)
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-4)
    np.testing.assert_allclose(frame_model.predict(frame), expected, atol=1e-4)


def test_a_saved_model_matches_columns_by_name(frame_model, tmp_path):
    frame_model.save(tmp_path / "model")
    model, frame = Regressor.load(tmp_path / "model"), pd.DataFrame(COLUMNS)
    assert model.feature_names_in_.tolist() == list(COLUMNS)
    reordered = frame[frame.columns[::-1]].assign(price=0)
    assert model.predict(reordered).tolist() == frame_model.predict(frame).tolist()
    assert np.isfinite(model.predict(frame.assign(colour="unseen"))).all()
    with pytest.raises(InputError, match=r"lacks the fitted columns \['colour'\]"):
        model.predict(frame.drop(columns="colour"))


def test_masked_values_are_missing():
    is_missing = np.arange(600).reshape(200, 3) % 7 == 0
    masked = np.ma.array(np.where(is_missing, 1e9, X), mask=is_missing)
    expected = Classifier(epochs=3).fit(np.where(is_missing, np.nan, X), Y).predict_proba(masked)
    assert (Classifier(epochs=3).fit(masked, Y).predict_proba(masked) == expected).all()


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([sparse.csr_matrix, sparse.coo_array, sparse.csc_array]))
def test_sparse_and_dense_matrices_give_the_same_model(seed, convert):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 1, (200, 12)) * (rng.random((200, 12)) < np.linspace(0, 1, 12) ** 3)
    expected = Regressor((8,), epochs=2).fit(x, Y).predict(x)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scaling, "_DENSE_VALUES", 0)
        actual = Regressor((8,), epochs=2).fit(convert(x), Y).predict(convert(x))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_sparse_matrix_too_large_to_densify_is_learnt():
    rows = np.arange(20_000)
    columns = np.concatenate([rows % 2, 2 + rows])
    x = sparse.coo_array((np.ones(40_000), (np.tile(rows, 2), columns)), (20_000, 200_000))
    model = Classifier((), epochs=1, batch_size=1000).fit(x, rows % 2)
    assert model.score(x, rows % 2) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_constant_but_for_rounding_is_not_scaled(dtype):
    constant = np.where(np.arange(200) % 2, dtype(0.3), np.nextafter(dtype(0.3), dtype(1)))
    x = np.column_stack([X, constant]).astype(dtype)
    assert Classifier(epochs=20).fit(x, Y).score(x + np.array([0, 0, 0, 0.001]), Y) > 0.95


@pytest.mark.parametrize("classes", [[b"no", b"\xffyes"], [False, True], ["1", "02"], [2.0, 7.0]])
def test_labels_keep_their_type_through_a_file(classes, tmp_path):
    y = np.array(classes)[Y]
    Classifier(epochs=20).fit(X, y).save(tmp_path / "model")
    model = Classifier.load(tmp_path / "model")
    assert model.classes_.dtype == y.dtype
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X, np.ones(200)), "one class only"),
        ((X, Y, Y), "one class only"),
        ((X, Y[:-1]), "200 rows and y has 199"),
        ((X[:0], Y[:0]), "0 rows"),
        ((X[:, 0], Y), "reshape"),
        ((replace_cell(X, (17, 2), np.inf), Y), "inf in row 17, column 2"),
        ((sparse.csr_array(replace_cell(X, (17, 2), np.inf)), Y), "infinite in row 17"),
        ((replace_cell(X, (4, 1), "12 kg"), Y), "column 1 of x holds numbers, but in row 4"),
        ((pd.DataFrame(X, columns=list("aba")), Y), "more than one column named 'a'"),
        ((pd.DataFrame(COLUMNS)[["id"]], Y), "no usable feature"),
        ((X, X[:, 0]), "Regressor"),
        ((X, np.eye(2)[Y]), "argmax"),
        ((X, replace_cell(Y, 5, None)), "row 5"),
        ((X, replace_cell(Y, 5, np.nan)), "row 5"),
        ((X, np.ma.array(Y, mask=np.arange(200) == 5)), "row 5"),
        ((X, ["a", "b", np.nan, "a"] * 50), "row 2"),
        ((X, pd.array(["a", "b", None, "a"] * 50, "string")), "row 2"),
        ((X, Y, Y - 0.5), "negative"),
    ],
)
def test_invalid_data_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Classifier().fit(*arguments)


def test_a_missing_time_is_not_a_regression_target():
    with pytest.raises(InputError, match="y is NaN in row 1"):
        Regressor().fit(X[:2], np.array([5, "NaT"], "timedelta64[s]"))


def test_predicting_requires_a_fit_and_its_feature_count():
    with pytest.raises(ModelError, match="not fitted"):
        Classifier().predict(X)
    model = Classifier(epochs=1).fit(X, Y)
    assert model.predict_proba(X[:0]).shape == (0, 2)
    with pytest.raises(InputError, match="2 features"):
        model.predict(X[:, :2])


def test_fitting_imports_no_frame_library():
    code = (
        "import sys; from slidewise.core import Classifier;"
        "Classifier(epochs=1).fit([['a', 1], ['b', None]], [0, 1]);"
        "print({'pandas', 'polars', 'scipy', 'sklearn', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
