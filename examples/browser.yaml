# What WebAssembly costs, and what its threads win back.
model: builtin:detector
matrix:
  threads: [1, 2]
environments:
  python: {engine: onnxruntime}
  browser: {onnxruntime-web: latest}
