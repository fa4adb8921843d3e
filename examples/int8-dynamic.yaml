# Dynamic quantisation needs no calibration. A scale for each channel loses less accuracy than
# one scale for the whole tensor.
model: hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
threads: 1
environments:
  fp32: {precision: fp32}
  int8: {precision: int8}
  per-channel: {precision: {type: int8, per_channel: on, reduce_range: on}}
