import logging
import os
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for tests that import onnxruntime themselves

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def samples(checkout):
    return checkout / "data" / "samples"


@pytest.fixture
def cluster_address(tmp_path_factory):
    """A Dask scheduler and two one-thread workers, in this process, talking over loopback.

    It lasts one test, because its threads draw on the `random` module, which upsets Hypothesis.
    """
    from distributed import Scheduler, SpecCluster, Worker

    private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    worker = {"nthreads": 1, "memory_limit": 0, "local_directory": tmp_path_factory.mktemp("dask")}
    with warnings.catch_warnings(action="ignore"):
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": {**private, "port": 0}},
            workers={name: {"cls": Worker, "options": private | worker} for name in "ab"},
            silence_logs=logging.CRITICAL,
        )
    with cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="session")
def start_server():
    """`with start_server(app) as client:` serves `app` on loopback, for an httpx client."""
    import httpx

    from slidewise.core.serving.access import AccessPolicy
    from slidewise.core.serving.listening import create_server, get_listener_url, open_listener

    @contextmanager
    def serve_app(app, **client_options):
        server = create_server(app)
        with open_listener("127.0.0.1", 0, AccessPolicy()) as listener:
            options = {"base_url": get_listener_url(listener), "trust_env": False, "timeout": 60}
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                with httpx.Client(**options | client_options) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return serve_app
