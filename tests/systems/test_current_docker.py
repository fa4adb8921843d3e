"""Docker 28 or later, on both image stores. See .ci/systems/current-docker."""

import os

import pytest

from tests.end_to_end import servers
from tests.systems import daemon_smoke, daemons

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("containerd", ["false", "true"])
def test_everything(matrix, needs, mirror, containerd):
    programs = os.environ.get("MATRIX_TEST_CURRENT_DOCKER")
    needs(programs, "MATRIX_TEST_CURRENT_DOCKER, which .ci/systems/current-docker sets")
    prefix = ["env", f"PATH={programs}:{os.environ['PATH']}"]
    store = [f"--feature=containerd-snapshotter={containerd}"]
    with (
        servers.folder_outside_tmp() as folder,
        daemons.behind_mirror(folder, mirror, prefix, store) as variables,
    ):
        info = daemons.daemon_at(variables).api.info()
        assert int(info["ServerVersion"].partition(".")[0]) >= 28
        assert ("io.containerd" in str(info["DriverStatus"])) == (containerd == "true")
        daemon_smoke.everything(matrix, variables)
