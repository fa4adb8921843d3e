# Measures the joules of each inference. The run needs RAPL, the CPU's energy counters, which
# usually means running as root and outside a virtual machine.
model: builtin:detector
energy: true
matrix:
  threads: [1, 2]
