# Recreates opencv/opencv#23223, where YOLOv5 ran at 25 FPS in WSL2 and at 15 FPS in Docker. Set
# `model` to your model, and run the spec inside WSL2 with a Python whose OpenCV has CUDA.
model: builtin:detector
engine: opencv
device: cuda
cuda: 11.8
cudnn: 8.7
opencv:
  version: 4.6.0
  flags: >
    -D CMAKE_BUILD_TYPE=RELEASE -D WITH_IPP=OFF -D WITH_TBB=ON
    -D WITH_CUDA=ON -D OPENCV_DNN_CUDA=ON
environments:
  wsl2: {launcher: host, interpreter: python3}
  docker: {launcher: docker}
  # SSBD is a CPU mitigation that older Docker releases switch on, and it slows Slice layers. If
  # `docker` is as slow as `wsl2-ssbd`, and `ssbd` is listed under Differs, SSBD is the cause.
  wsl2-ssbd: {launcher: host, interpreter: python3, ssbd: true}
