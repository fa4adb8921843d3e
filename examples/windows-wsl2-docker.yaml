# Compares the same packages on Windows, in WSL2 and in Docker Desktop, in one run. Set `model` to
# your model, and start the run on Windows after `matrix doctor`.
model: builtin:detector
opencv: 4.10.0.84
threads: 1
environments:
  windows: {launcher: venv}
  wsl2: {launcher: venv, interpreter: [wsl, python3]}
  docker: {launcher: docker}
