# A vendor's execution provider, with a compile step whose artifacts the timed launches read.
model: builtin:detector
onnxruntime.variant: openvino
environments:
  cpu:
  provider:
    device: openvino
    options: {device_type: CPU, cache_dir: "{artifacts}"}
    compile: openvino
