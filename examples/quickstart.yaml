# A real regression: onnxruntime 1.21.0 made the LRN operator several times slower.
model: builtin:stem
engine: onnxruntime
threads: 1
matrix:
  onnxruntime: [1.20.1, 1.21.0]
