import contextlib
import os

import psutil

from matrix.launch.supervisor_pool import SupervisorPool
from matrix.work import open_work
from tests.launch.workers import load


def test_a_supervisor_is_used_again_only_where_it_would_start_alike(target):
    def parent(target):
        with contextlib.closing(open_work(target, 60, supervisors)) as resident:
            pid = load(resident)["pid"]
            resident.request_description()
            facts = resident.receive_description().description["facts"]
            return psutil.Process(pid).parent().ppid(), facts.get("env.OMP_NUM_THREADS")

    with contextlib.closing(SupervisorPool(max_idle=2)) as supervisors:
        first, variable = parent(target(**{"env.OMP_NUM_THREADS": "7"}))
        assert variable == "7" and not psutil.Process(first).children()
        assert parent(target()) == (first, os.environ.get("OMP_NUM_THREADS"))
        assert parent(target("pass"))[0] != first
        psutil.Process(first).kill()
        last = parent(target())[0]
        assert last != first
    assert not psutil.pid_exists(last)
