# What INT8 buys and costs. For a trained model, calibrate on real inputs: `calibration: photos/`.
# The built-in one has random weights, and loses many of its boxes. The report shows that.
model: builtin:detector
threads: 1
environments:
  fp32: {precision: fp32}
  int8: {precision: {type: int8, calibration: [random, random, random, random]}}
