# The set-up of opencv/opencv#23223: YOLOv5 at 25 FPS in WSL2 and 15 FPS in Docker. Run it inside
# WSL2, with a Python whose OpenCV has CUDA, and put your own model here.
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
  # The mitigation that older Dockers switch on, and that slows Slice layers. If `docker` is as
  # slow as this, and `ssbd` is under Differs, that is the cause.
  wsl2-ssbd: {launcher: host, interpreter: python3, ssbd: true}
