# Is an exported model slower than the original PyTorch model?
# To use a PyTorch that is already installed, add `launcher: host` and its `interpreter`.
threads: 1
environments:
  torch: {engine: torch, model: "torch/net.py:build"}
  exported: {engine: onnxruntime, model: torch/net.onnx}
