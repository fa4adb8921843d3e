"""The elapsed time of a launch is divided among the threads that work."""

import pytest

from matrix.probes.stacks.threads import divide_elapsed_time

# Each frame's file, origin and kind of blocking call.
FRAMES = {
    "<module>": ("app.py", "own", None),
    "work": ("app.py", "own", None),
    "generate": ("app.py", "own", None),
    "nap": ("app.py", "own", "sleep"),
    "poll": ("app.py", "own", "sleep"),
    "take": ("app.py", "own", "wait"),
    "arbiter": ("gunicorn/arbiter.py", "library", "wait"),
    "_bootstrap": ("threading.py", "standard", None),
    "wait": ("threading.py", "standard", "wait"),
    "pool": ("concurrent/futures/thread.py", "standard", "wait"),
    "_run_module_as_main": ("runpy.py", "standard", None),
    "worker": ("worker.py", "matrix", None),
    "hook": ("program/hooks/opencv.py", "matrix", None),
    "pause": ("program/frames.py", "matrix", None),
}
WORKER = "_run_module_as_main worker"


def divided(*threads, waited_seconds=0):
    """Takes the process ids and the stack counts of each thread, and returns counts by leaf."""
    frames = [
        {"name": name, "file": file, "line": 1, "origin": origin, "call": call}
        for name, (file, origin, call) in FRAMES.items()
    ]
    listed = [
        {
            "processes": pids,
            "stacks": [([list(FRAMES).index(n) for n in s.split()], k) for s, k in stacks.items()],
        }
        for pids, stacks in threads
    ]
    times = {"seconds": 1, "waited_seconds": waited_seconds}
    result = divide_elapsed_time({"frames": frames, "threads": listed, **times})
    return {" ".join(frame.name for frame in stack): count for stack, count in result.items()}


def test_the_wait_for_the_sampler_is_no_part_of_the_run():
    worker, child = ([1], {WORKER: 100}), ([1, 2], {"worker": 20, "<module> work": 40})
    assert divided(worker, child, waited_seconds=0.5) == {"<module> work": 40, "": 10}


def test_idle_threads_and_the_frames_of_matrix_get_no_time():
    assert divided(
        ([1], {f"{WORKER} <module> work hook": 60, f"{WORKER} <module> take wait": 30,
               f"{WORKER} <module> hook pause wait": 10}),
        ([1], {"worker wait": 100}),
        ([1], {"_bootstrap poll": 100}),
        ([1], {"_bootstrap pool": 100}),
    ) == {"<module> work": 60, "<module> take": 30}  # fmt: skip


def test_workers_share_the_time_in_which_the_main_thread_waits():
    busy = {"_bootstrap pool work": 60, "_bootstrap pool nap": 20, "_bootstrap pool": 20}
    main = {"<module> work": 20, "<module> take": 80}
    assert divided(([1], main), ([1], busy), ([1], busy)) == pytest.approx(
        {"<module> work": 20, "_bootstrap pool work": 60, "_bootstrap pool nap": 20}
    )


@pytest.mark.parametrize("waiting", ["poll", "arbiter"])
def test_a_parent_that_only_waits_leaves_the_time_to_its_child(waiting):
    assert divided(
        ([1], {f"{WORKER} wait": 100}),
        ([1, 2], {f"<module> {waiting}": 100}),
        ([1, 2, 3], {"<module> work": 90, "<module> arbiter wait": 10}),
    )["<module> work"] == pytest.approx(90)


def test_a_handler_that_nearly_always_sleeps_is_not_idle():
    threads = ([1], {"<module> arbiter": 100}), ([1], {"_bootstrap arbiter nap": 100})
    assert divided(*threads) == {"_bootstrap arbiter nap": 100}


def test_the_time_before_a_child_runs_python_has_no_stack():
    threads = ([1], {f"{WORKER} wait": 100}), ([1, 2], {"<module> nap": 30, "<module> work": 40})
    assert divided(*threads) == {"<module> nap": 30, "<module> work": 40, "": 30}


def test_a_generator_that_lost_its_caller_gets_it_back():
    stacks = {"<module> work generate": 10, "generate": 90}
    assert divided(([1], stacks)) == {"<module> work generate": 100}
