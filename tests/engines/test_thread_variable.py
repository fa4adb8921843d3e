"""onnxruntime's default pool follows ORT_INTRA_OP_NUM_THREADS, in the releases that read it."""

import sys

import pytest

from matrix.compare.hints import find_hints
from matrix.engines import ENGINES
from matrix.investigate.fixes import fix_for
from matrix.spec.environment import make_environment

VARIABLE, FIRST = ENGINES["onnxruntime"].thread_variable


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's threads")
@pytest.mark.parametrize(
    ("place", "is_read"),
    [
        ("launcher: host", True),
        pytest.param(f"onnxruntime: {FIRST}.0", True, marks=pytest.mark.slow),
        pytest.param("onnxruntime: 1.28.0", False, marks=pytest.mark.slow),
    ],
)
def test_the_reported_pool_is_the_one_that_was_started(small_model, one_launch, place, is_read):
    run, summary = one_launch(
        f"{place}\nmodel: small.onnx\nmatrix: {{env.{VARIABLE}: [1, 6]}}", layers=False
    )
    one, six = (run.fingerprint("small", item.name).facts for item in summary.environments)
    assert int(six["threads.process"]) - int(one["threads.process"]) == (5 if is_read else 0)
    reported = [one["threads.runtime"], six["threads.runtime"]]
    assert reported == (["1", "6"] if is_read else ["default"] * 2)


@pytest.mark.parametrize(
    ("release", "pool", "hints"),
    [
        ("1.32.0", {"threads.runtime": "2"}, []),
        ("1.22.0", {"threads.runtime": "default"}, [""]),
        ("1.32.0", {"threads.runtime": "default"}, [f"; {VARIABLE}=2 limits the threads"]),
        (
            "1.32.0",
            {"program.a.onnx.intra_op_num_threads": "0"},
            [f"; {VARIABLE}=2 limits the threads"],
        ),
        ("1.32.0", {"program.a.onnx.intra_op_num_threads": "32"}, [""]),
    ],
)
def test_the_hint_offers_it_where_it_would_work(release, pool, hints):
    class Measured:
        throttled_share = None

    fast = {"runtime": f"onnxruntime {release}", "cpu.count": "32", **pool}
    found = list(find_hints({**fast, "cgroup.cpus": "2"}, fast, Measured, []))
    assert found == [f"the runtime runs up to 32 threads on 2 usable cores{fix}" for fix in hints]


@pytest.mark.parametrize("engine", ["onnxruntime", "opencv"])
def test_a_fix_offers_it(tmp_path, engine):
    leaves = {"launcher": "host", "model": "builtin:stem", "engine": engine}
    fix = fix_for("threads", "2", make_environment("e", leaves, tmp_path).settings)
    assert (f"{VARIABLE}=2" in fix) == (engine == "onnxruntime")
