# Two CUDA versions against two sets of OpenCV build flags, so four compiles of OpenCV.
# Needs an NVIDIA GPU to run; `matrix plan` and `matrix build` do not. Put your own model here.
model: builtin:detector
engine: opencv
device: cuda
matrix:
  cuda: [11.8, 12.4]
  opencv:
    - {version: 4.10.0, flags: {WITH_IPP: OFF, WITH_TBB: ON}}
    - {version: 4.10.0, flags: {WITH_IPP: ON}}
baseline: {cuda: 11.8}
