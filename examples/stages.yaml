# Times each stage from a JPEG to boxes.
# Without `inputs: photo.jpg`, a generated 1080p JPEG is used.
model: builtin:detector
stages: yolo
threads: 1
matrix:
  engine: [onnxruntime, opencv]
