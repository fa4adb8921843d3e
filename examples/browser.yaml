# How much slower is WebAssembly, and how much of that time do its threads recover?
model: builtin:detector
matrix:
  threads: [1, 2]
environments:
  python: {engine: onnxruntime}
  browser: {onnxruntime-web: latest}
