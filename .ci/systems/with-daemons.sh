# Read by the scripts that start daemons of their own: the servers, a base image, and matrix.
for setup in .ci/servers .ci/engine; do
  variables=$($setup)
  eval "$variables"
done
[ -x .venv/bin/pytest ] || { python3 -m venv .venv && .venv/bin/pip install -q -e . pytest hypothesis; }

# With CI set, a test that lacks something fails instead of being skipped.
smoke_test() {
  CI=1 .venv/bin/python -m pytest -m 'not gpu' "$@"
}
