# At a camera's pace, what do onnxruntime's spinning threads cost while they wait for a frame?
model: builtin:detector
threads: 2
pace: 30fps
metric: cpu
matrix:
  options.session.intra_op.allow_spinning: [off, on]
