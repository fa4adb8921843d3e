"""Real workers in this Python."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from matrix.launch.connection import LaunchTarget
from matrix.provision.builds.base import BuildResult
from matrix.spec.environment import make_environment
from matrix.work import open_work
from matrix.workload.work_files import WorkFilesBuilder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ON_IMPORT = """
import sys, time
class Hook:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            {}
sys.meta_path.insert(0, Hook())
"""


@pytest.fixture
def resident(tmp_path):
    def make(on_import="pass", **leaves):
        (tmp_path / "sitecustomize.py").write_text(ON_IMPORT.format(on_import))
        leaves |= {"launcher": "host", "model": "builtin:stem", "threads": "1"}
        environment = make_environment("e", {**leaves, "env.PYTHONPATH": str(tmp_path)}, tmp_path)
        target = LaunchTarget(
            environment, BuildResult((sys.executable,)), WorkFilesBuilder(0).make(environment)
        )
        return closing.enter_context(contextlib.closing(open_work(target, 60)))

    with contextlib.ExitStack() as closing:
        yield make


def start(residents, shared_core=None):
    for each in residents:
        each.spawn(shared_core)
    for each in residents:
        each.await_spawn()
    return [each.load()[0] for each in residents]


def test_threads_that_an_import_started_join_the_shared_core(resident):
    core = max(os.sched_getaffinity(0))
    sleeper = (
        "import threading; threading.Thread(target=time.sleep, args=[99], daemon=True).start()"
    )
    [started] = start([resident(sleeper)], core)
    threads = [int(path.name) for path in Path(f"/proc/{started['pid']}/task").iterdir()]
    assert len(threads) > 1 and all(os.sched_getaffinity(tid) == {core} for tid in threads)


def test_import_time_counts_a_wait_for_the_disk(resident):
    assert start([resident("time.sleep(1)")])[0]["import_ms"] > 1000


def test_import_time_leaves_out_the_wait_for_other_workers(resident):
    one_core = [str(min(os.sched_getaffinity(0)))]
    [alone] = start([resident(affinity=one_core)])
    crowded = start([resident(affinity=one_core) for _ in range(8)])
    assert min(item["import_ms"] for item in crowded) < 3 * alone["import_ms"]
