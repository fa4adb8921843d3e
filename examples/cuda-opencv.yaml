# Compares two CUDA versions with two sets of OpenCV build flags, so OpenCV is compiled four times.
# The run needs an NVIDIA GPU; `matrix plan` and `matrix build` do not. Set `model` to your model.
model: builtin:detector
engine: opencv
device: cuda
matrix:
  cuda: [11.8, 12.4]
  opencv:
    - {version: 4.10.0, flags: {WITH_IPP: OFF, WITH_TBB: ON}}
    - {version: 4.10.0, flags: {WITH_IPP: ON}}
baseline: {cuda: 11.8}
