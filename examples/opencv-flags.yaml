# Compiles OpenCV twice: with its AVX2 code paths, and with SSE3 alone.
model: builtin:detector
threads: 1
opencv: {version: 4.10.0, flags: {WITH_IPP: OFF}}
matrix:
  opencv.flags.CPU_DISPATCH: [AVX2, ""]
