# Uses a vendor's execution provider. A compile step writes artifacts that the timed launches read.
model: builtin:detector
onnxruntime.variant: openvino
environments:
  cpu:
  provider:
    device: openvino
    options: {device_type: CPU, cache_dir: "{artifacts}"}
    compile: openvino
