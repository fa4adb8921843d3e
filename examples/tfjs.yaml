# Compares a TensorFlow.js graph model on two backends. Replace the tiny model with your model.json.
model: tfjs/model.json
tfjs: 4.22.0
matrix:
  device: [cpu, wasm]
