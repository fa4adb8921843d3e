# Which operators does each runtime fuse when all graph optimisations are on?
model: hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
threads: 1
precision: fp32
matrix:
  engine: [onnxruntime, openvino]
  options.graph_optimization_level: [basic, all]
