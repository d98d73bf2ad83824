import numpy as np
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """The matrices here are small, and on a busy machine a second thread only makes them wait."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(scope="session")
def digits():
    """Training x and y, then test x and y."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    training, test = np.split(np.random.default_rng(0).permutation(len(x)), [1300])
    return x[training], y[training], x[test], y[test]
