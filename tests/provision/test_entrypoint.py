import shlex

import pytest

from matrix.provision.builds.entrypoint import wrapper_prefix

SCRIPTS = {
    "/wrap": '#!/bin/sh\r\nset -e\r\n. /venv/bin/activate\r\nexec "$@"\r\n',
    "/drop": 'if [ "$(id -u)" = 0 ]; then\n  exec gosu app "$@"\nfi\nexec "$@"',
    "/usual": 'if [ "${1#-}" != "$1" ]; then set -- python "$@"; fi\necho "running $@"\nexec "$@"',
    "/nvidia": 'if [[ $# -eq 0 ]]; then\n  exec "/bin/bash"\nelse\n  exec "$@"\nfi',
    "/start": 'migrate\nexec python app.py "$@"',
    "/ignores": '# exec "$@"\nexec gunicorn app:app',
    "/either": 'case "$1" in\n  sh) exec "$@";;\n  *) exec serve \\\n "$@";;\nesac',
    "wrap.py": "import os, sys\nos.execvp(sys.argv[1], sys.argv[1:])",
    "app.py": "import sys\nprint(sys.argv[1])",
}


@pytest.mark.parametrize(
    ("entrypoint", "kept"),
    [
        *((line, line) for line in ("", "/wrap", "/drop", "/usual", "/nvidia", "bash -e /wrap")),
        *((line, line) for line in ("python wrap.py", "/usr/bin/tini -g -- /wrap")),
        *((line, line) for line in ("taskset -c 0", "env A=1 nice -n 5", "sh -c 'exec \"$@\"' --")),
        *((line, "") for line in ("/start", "/ignores", "/either", "/binary", "bash", "python")),
        *((line, "") for line in ("python app.py", "python -m app", "uvicorn app:app")),
        *((line, "") for line in ("/bin/sh -c 'python app.py'", "sh -c 'exec \"$@\"'", "bash -c")),
        ("tini -- python app.py", "tini --"),
        ("/wrap python app.py", "/wrap"),
        ("gosu app /wrap /start", "gosu app /wrap"),
    ],
)
def test_only_what_is_sure_to_run_its_arguments_is_kept(entrypoint, kept):
    assert wrapper_prefix(shlex.split(entrypoint), SCRIPTS.get) == tuple(shlex.split(kept))
