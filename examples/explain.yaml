# The environments have twelve differences, and only one difference matters. To find it, run:
#   matrix explain examples/explain.yaml fast slow
model: builtin:focus
opencv: 4.6.0
threads: 1
environments:
  fast: {}
  slow:
    ssbd: on
    shm: 256m
    memory: 4g
    env:
      LANG: C.UTF-8
      TZ: UTC
      PYTHONUNBUFFERED: 1
      PYTHONHASHSEED: 7
      OMP_NUM_THREADS: 1
      OPENBLAS_NUM_THREADS: 1
      MKL_NUM_THREADS: 1
      OPENCV_LOG_LEVEL: ERROR
      CUDA_VISIBLE_DEVICES: 0
