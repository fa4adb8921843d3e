"""Times a model by CUDA events on its own stream, with nothing of matrix: cuda_events.py MODEL."""

import ctypes
import statistics
import sys

import numpy as np
import onnxruntime as ort

driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert not (code := getattr(driver, name)(*arguments)), f"{name} gave error {code}"


def made_by(name):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), 0)
    return handle


call("cuInit", 0)
call("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain"))
stream, start, end = map(made_by, ("cuStreamCreate", "cuEventCreate", "cuEventCreate"))
provider = ("CUDAExecutionProvider", {"user_compute_stream": str(stream.value)})
session = ort.InferenceSession(sys.argv[1], providers=[provider])
assert session.get_providers()[0] == provider[0]
feed = {item.name: np.random.rand(*item.shape).astype(np.float32) for item in session.get_inputs()}
for _ in range(3):
    session.run(None, feed)
times, ms = [], ctypes.c_float()
while sum(times) < 3000:
    call("cuEventRecord", start, stream)
    session.run(None, feed)
    call("cuEventRecord", end, stream)
    call("cuEventSynchronize", end)
    call("cuEventElapsedTime", ctypes.byref(ms), start, end)
    times.append(ms.value)
print(statistics.median(times[len(times) // 2 :]))
