"""A small application of two models, as a user might have written it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPEN = """\
import os, sys, time
import numpy as np
import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
if os.environ.get("PLAIN_GRAPH"):
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
det, rec = (ort.InferenceSession(name, options) for name in ("det.onnx", "rec.onnx"))
image = np.random.RandomState(0).rand(1, 8, 32, 32).astype("f") * float(os.environ.get("GAIN", 1))
def frame():
    found = det.run(None, {"x": image})[0]
    for _ in range(int(os.environ.get("BOXES", 2))):
        rec.run(None, {"x": found})
    time.sleep(float(os.environ.get("NAP", 0)))
"""
LOOP = OPEN + "while True:\n    frame()\n    print('a frame')\n"


def convolutions(path, count, shape=(1, 8, "height", "width")):
    random = np.random.RandomState(count)
    names = ["x", *(f"t{n}" for n in range(1, count)), "y"]
    nodes = [
        helper.make_node(
            "Conv",
            [names[n], f"w{n}"],
            [names[n + 1]],
            f"conv{n}",
            pads=[1] * 4,
            kernel_shape=[3, 3],
        )
        for n in range(count)
    ]
    weights = [
        numpy_helper.from_array(random.randn(8, 8, 3, 3).astype("f") / 8, f"w{n}")
        for n in range(count)
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path
    )


def write_application(folder, script=LOOP):
    convolutions(folder / "det.onnx", 3, (1, 8, 32, 32))
    convolutions(folder / "rec.onnx", 6, (1, 8, 32, 32))
    (folder / "app.py").write_text(script)


def snapshot(*folders):
    """Every file's bytes, mode and date, without the results."""
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {
        path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in paths
        if not {"run", "runs", "spec.yaml"} & set(path.parts)
    }
