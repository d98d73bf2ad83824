import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from slidewise.core import threads
from slidewise.core.errors import InputError


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        (
            "3:memory:/x\n2:cpu,cpuacct:/docker/id",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_container_quota_is_read(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.read_cpu_quota(str(tmp_path)) == expected


def test_thread_count_is_capped_by_affinity_and_quota(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(threads, "read_cpu_quota", lambda: None)
    assert [threads.resolve_thread_count(count) for count in (None, 2, 64)] == [8, 2, 8]
    monkeypatch.setattr(threads, "read_cpu_quota", lambda: 3)
    assert threads.resolve_thread_count(None) == 3
    with pytest.raises(InputError, match="got 0"):
        threads.resolve_thread_count(0)


def test_blas_limit_is_restored_by_the_last_thread_to_exit():
    def get_numpy_thread_count():
        blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return min(pool["num_threads"] for pool in blas)

    def hold_limit():
        with threads.one_blas_thread:
            entered.set()
            released.wait(30)

    if not any(pool["user_api"] == "blas" for pool in threadpool_info()):
        pytest.skip(f"NumPy {np.__version__} uses a BLAS that cannot be limited here")
    entered, released = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool, threadpool_limits(2, "blas"):
        with threads.one_blas_thread:
            holder = pool.submit(hold_limit)
            assert entered.wait(30)
        assert get_numpy_thread_count() == 1
        released.set()
        holder.result()
        assert get_numpy_thread_count() == 2
