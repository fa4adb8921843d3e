# Dynamic quantisation needs no calibration, and suits transformers.
model: hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
threads: 1
matrix:
  precision: [fp32, int8]
