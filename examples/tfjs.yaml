# A TensorFlow.js graph model on two backends. Put your own model.json in place of this tiny one.
model: tfjs/model.json
tfjs: 4.22.0
matrix:
  device: [cpu, wasm]
