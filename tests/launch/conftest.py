import sys

import pytest

from matrix.launch.connection import LaunchTarget
from matrix.provision.builds.base import BuildResult
from matrix.spec.environment import make_environment
from matrix.workload.work_files import WorkFilesBuilder


@pytest.fixture
def target(tmp_path):
    def make(setup=None, **leaves):
        if setup:
            (tmp_path / "own.py").write_text(setup)
            leaves["setup"] = "own.py"
        leaves |= {"launcher": "host", "model": "builtin:stem", "threads": "1"}
        environment = make_environment("e", leaves, tmp_path)
        return LaunchTarget(
            environment, BuildResult((sys.executable,)), WorkFilesBuilder(0).make(environment)
        )

    return make
