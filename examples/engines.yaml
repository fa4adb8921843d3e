# One detector on four runtimes. The last runs in Chromium, and needs npm on this machine.
model: builtin:detector
threads: 1
# Left to itself, OpenVINO computes in bf16 on processors that have it.
precision: fp32
matrix:
  engine: [onnxruntime, opencv, openvino, onnxruntime-web]
