# At a camera's frame rate, how much CPU time do onnxruntime's spinning threads use between frames?
model: builtin:detector
threads: 2
pace: 30fps
metric: cpu
matrix:
  options.session.intra_op.allow_spinning: [off, on]
