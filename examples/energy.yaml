# Joules for each inference. It needs RAPL, which usually means root and no virtual machine.
model: builtin:detector
energy: true
matrix:
  threads: [1, 2]
