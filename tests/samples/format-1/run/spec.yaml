baseline: onnxruntime=1.20.1
metric: latency
tolerance: 3.000000%
seed: '0'
timeout: 120.000000s
environments:
  onnxruntime=1.20.1:
    model: builtin:stem
    engine: onnxruntime
    threads: '1'
    onnxruntime: 1.20.1
    launcher: docker
  onnxruntime=1.21.0:
    model: builtin:stem
    engine: onnxruntime
    threads: '1'
    onnxruntime: 1.21.0
    launcher: docker
