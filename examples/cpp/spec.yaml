# A C++ program, compiled and timed in an image that has OpenCV and no Python.
model: builtin:focus
dockerfile: Dockerfile
command:
  files: infer.cpp
  build: g++ -O2 -I/usr/include/opencv4 infer.cpp -o infer -lopencv_dnn -lopencv_core
  run: ./infer "$MATRIX_MODEL" 1 3 640 640
  time: 'inference: ([\d.]+) ms'
threads: 1
matrix:
  ssbd: [off, on]
