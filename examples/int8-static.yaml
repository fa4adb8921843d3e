# What INT8 buys and costs. For a trained model, calibrate on real inputs: `calibration: photos/`.
model: builtin:detector
threads: 1
environments:
  fp32: {precision: fp32}
  int8: {precision: {type: int8, calibration: [random, random, random, random]}}
