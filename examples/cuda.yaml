# Is it safe to upgrade onnxruntime, and then CUDA? Everything comes from wheels, so nothing is
# compiled. The run needs an NVIDIA GPU; `matrix plan` and `matrix build` do not.
model: builtin:detector   # replace with your model
device: cuda
cuda.from: wheels
environments:
  cuda12-ort1.22: {cuda: 12.8, onnxruntime: 1.22.0}
  cuda12-ort1.26: {cuda: 12.8, onnxruntime: 1.26.0}
  cuda13-ort1.32: {cuda: 13.0, onnxruntime: 1.32.0}
