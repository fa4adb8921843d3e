"""NVIDIA's toolkit is told the same for a `docker run` line by Docker and by matrix.

The daemon is real. Its NVIDIA hook does nothing, and its `nvidia` runtime is plain runc.
"""

import json
import os
import shutil
import subprocess

import pytest

from matrix.spec.container_settings import gpus_of_image
from tests.end_to_end import servers
from tests.systems import daemons

pytestmark = pytest.mark.slow
FLAGS = [
    "--gpus 2",
    "--gpus 0",
    "--gpus capabilities=video",
    "--gpus device=0 --gpus device=1",
    "--gpus all -e NVIDIA_VISIBLE_DEVICES=1",
    """--gpus '"device=1,GPU-3a","capabilities=compute,video",driver=nvidia'""",
    "--runtime nvidia",
    "--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=none",
    "--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1 -e NVIDIA_DRIVER_CAPABILITIES=video",
]


@pytest.fixture(scope="module")
def with_toolkit(mirror):
    with servers.folder_outside_tmp() as folder:
        (folder / "bin").mkdir()
        path = os.pathsep.join(filter(None, [os.environ.get("MATRIX_TEST_CURRENT_DOCKER"), os.environ["PATH"]]))  # fmt: skip
        hook = folder / "bin/nvidia-container-runtime-hook"
        # A hook reads the container's variables from the bundle that its input names.
        hook.write_text(f"""#!{shutil.which("python3")}
import json, sys
spec = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))
print(json.dumps(spec["process"]["env"]), file=open("{folder}/told", "a"))
""")
        hook.chmod(0o755)
        prefix = ["env", f"PATH={folder}/bin:{path}"]
        options = [f"--add-runtime=nvidia={shutil.which('runc', path=path)}"]
        with daemons.behind_mirror(folder, mirror, prefix, options) as variables:
            yield variables, folder / "told"


def asked(entries):
    variables = dict(entry.partition("=")[::2] for entry in entries)
    capabilities = sorted(variables.get("NVIDIA_DRIVER_CAPABILITIES", "").split(","))
    return gpus_of_image(entries) and (gpus_of_image(entries), capabilities)


@pytest.mark.parametrize("flags", FLAGS)
def test_the_toolkit_is_asked_for_the_same_gpus(matrix, with_toolkit, flags):
    variables, told = with_toolkit
    line = f"docker run --rm --network none {flags} {daemons.DEFAULT_BASE}"
    real = subprocess.check_output(f"{line} env", shell=True, env=os.environ | variables, text=True)
    told.write_text("")
    spec = {"docker_run": line, "interpreter": "python3", "command": "true", "metric": "first"}
    env = {**variables, "MATRIX_CACHE": str(matrix.folder / "cache")}
    [item] = matrix.run(json.dumps(spec), env=env)["environments"]
    assert item["status"] == "ok"
    containers = map(json.loads, told.read_text().splitlines())
    measuring = [own for own in containers if any("MATRIX_SCRATCH" in entry for entry in own)]
    assert asked(measuring[-1] if measuring else []) == asked(real.splitlines())
