import sys

import pytest

from matrix.launch.connection import Target
from matrix.provision.builds.base import Provisioned
from matrix.spec.environment import make_environment
from matrix.workload.work import WorkMaker


@pytest.fixture
def target(tmp_path):
    def make(setup=None, **leaves):
        if setup:
            (tmp_path / "own.py").write_text(setup)
            leaves["setup"] = "own.py"
        leaves |= {"launcher": "host", "model": "builtin:stem", "threads": "1"}
        environment = make_environment("e", leaves, tmp_path)
        return Target(environment, Provisioned((sys.executable,)), WorkMaker(0).make(environment))

    return make
