# Compares one detector on four runtimes. onnxruntime-web runs in Chromium, and needs npm installed.
model: builtin:detector
threads: 1
# Without this setting, OpenVINO computes in bf16 on processors that support bf16.
precision: fp32
matrix:
  engine: [onnxruntime, opencv, openvino, onnxruntime-web]
