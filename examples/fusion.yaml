# Which operators each runtime fuses when it is allowed to.
model: hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
threads: 1
precision: fp32
matrix:
  engine: [onnxruntime, openvino]
  options.graph_optimization_level: [basic, all]
