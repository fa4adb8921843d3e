# How much faster is INT8, and how much accuracy is lost? For a trained model, calibrate on real
# inputs with `calibration: photos/`.
# The built-in model has random weights and loses many of its boxes, as the report shows.
model: builtin:detector
threads: 1
environments:
  fp32: {precision: fp32}
  int8: {precision: {type: int8, calibration: [random, random, random, random]}}
