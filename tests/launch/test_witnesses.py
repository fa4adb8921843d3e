"""A setting counts only if it took effect. These run real workers, and look at no timing."""

import ctypes.util
import shutil
import sys

import onnx

from matrix.report import verdicts
from matrix.workload.builtin import GraphBuilder
from matrix.workload.model import load_model

HOST = "launcher: host\nthreads: 1\n"
STEM = f"{HOST}model: builtin:stem\n"


def test_a_library_that_was_not_preloaded_fails_its_environment(one_launch):
    there = ctypes.util.find_library("z")
    spec = f"{STEM}matrix: {{env.LD_PRELOAD: [{there}, /nowhere/libjemalloc.so.2]}}"
    loaded, missing = one_launch(spec, layers=False)[1].environments
    assert loaded.error is None
    assert missing.error.startswith("LD_PRELOAD: /nowhere/libjemalloc.so.2 was not loaded")


def test_what_differs_is_known_from_the_workers(matrix, one_launch):
    matrix.write(
        "flags.py", "import sys\nassert sys.flags.optimize and sys._xoptions == {'a': True}"
    )
    spec = f"""{STEM}environments:
  base: {{}}
  flags: {{interpreter: [{sys.executable}, -O, -X, a], setup: flags.py}}
  spelling: {{options.graph_optimization_level: all, unset: NEVER_SET}}
  level: {{options.graph_optimization_level: basic}}
  entry: {{options.session.no_such_entry: 1}}
  paced: {{pace: 100fps, replicas: 2}}
"""
    summary = one_launch(spec, layers=False)[1]
    assert [item.error for item in summary.environments] == [None] * 6
    found = {item.candidate: item for item in summary.comparisons}
    assert {name: (item.nothing_varied, item.unwitnessed) for name, item in found.items()} == {
        "flags": (False, []),
        "spelling": (True, ["options.graph_optimization_level", "unset"]),
        "level": (False, []),
        "entry": (False, ["options.session.no_such_entry"]),
        "paced": (False, []),
    }
    assert "nothing was varied" in verdicts.standalone_verdict(found["spelling"], 0.03)
    same = found["entry"].model_copy(update={"verdict": "same"})
    assert verdicts.standalone_verdict(same, 0.03).endswith(
        "that options.session.no_such_entry took effect."
    )


def test_a_model_that_is_overwritten_between_launches_is_not_pooled(matrix):
    shutil.copy(load_model("builtin:stem").files.path, matrix.folder / "m.onnx")
    graph = GraphBuilder()
    graph.node("Relu", "images")
    onnx.save(graph.model("other", [1, 3, 227, 227], [1, 3, 227, 227]), matrix.folder / "new.onnx")
    # The fourth worker to start is the first of the second launch.
    matrix.write(
        "swap.py",
        "import pathlib\nhere = pathlib.Path(__file__).parent\n"
        "with open(here / 'starts', 'a') as starts:\n    starts.write('.')\n    count = starts.tell()\n"
        "if count == 4:\n    (here / 'm.onnx').write_bytes((here / 'new.onnx').read_bytes())",
    )
    summary = matrix.run(f"{HOST}model: m.onnx\nsetup: swap.py\nmatrix: {{env.A: [1, 2]}}", code=3)
    assert all("m.onnx changed during the run" in item["error"] for item in summary["environments"])
    assert summary["comparisons"] == []
