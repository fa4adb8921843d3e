"""`tune` and the fix of `why`, for each form of deployment, objective and failure."""

import json
import subprocess
import sys

import pytest

from tests.applications import convolutions, snapshot
from tests.end_to_end.test_tune import LOOP, RELOADING, SERVER, result_of, write_project
from tests.simulated_gpu.machine import TWO_CARDS, with_nvidia_smi

pytestmark = pytest.mark.slow

LARGE_GAINS_ONLY = ("--set", "tolerance=40%")
PROGRAM = ("--", "python", "app.py")
REQUESTS = ("--request", "curl localhost:8000/")
ENDLESS_LOOP = "\nwhile True:\n    detect()\n"
EIGHT_THREADS = """\
import numpy as np
import onnxruntime as ort

image = np.ones((1, 8, 64, 64), "f")
options = ort.SessionOptions()
options.intra_op_num_threads = 8
session = ort.InferenceSession("det.onnx", options)


def detect():
    return session.run(None, {"x": image})[0]

"""
MANIFEST = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: detect
spec:
  template:
    spec:
      containers:
        - name: detect
          image: {image}
          resources:
            limits:
              cpu: 500m
"""
# With this `sitecustomize`, a session runs ten times as fast if it is asked to use CUDA.
CUDA_BUILD = """\
import time
import onnxruntime as ort

class Session(ort.InferenceSession):
    def __init__(self, model, sess_options=None, providers=None, provider_options=None):
        super().__init__(model, sess_options, ["CPUExecutionProvider"])
        self.asked = dict((p, {}) if isinstance(p, str) else p for p in providers or [])

    def get_providers(self):
        return list(getattr(self, "asked", None) or ["CPUExecutionProvider"])

    def get_provider_options(self):
        return self.asked

    def run(self, *arguments):
        cuda = self.asked.get("CUDAExecutionProvider")
        time.sleep(0.02 if cuda is None else 0.002)
        is_tf32 = cuda is not None and cuda.get("use_tf32") != "0"
        return [output * (1.1 if is_tf32 else 1) for output in super().run(*arguments)]

ort.InferenceSession = Session
ort.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
"""


def write_threaded_project(matrix, work):
    convolutions(matrix.folder / "det.onnx", 20, (1, 8, 64, 64))
    matrix.write("app.py", EIGHT_THREADS + work)


def apply_patch(matrix, found):
    subprocess.run(found["apply_with"].split(), cwd=matrix.folder, check=True)


def test_the_objective_cpu_reports_cpu_time(matrix):
    write_project(matrix, "import time\n" + RELOADING + ENDLESS_LOOP + "    time.sleep(0.05)\n")
    found = result_of(matrix, "tune", sys.executable, "--for", "cpu", *LARGE_GAINS_ONLY, *PROGRAM)
    assert [change["kind"] for change in found["changes"]] == ["reload"]
    # The sleep is most of a frame's time, and none of its CPU time.
    assert found["after"] < found["before"] / 2 < 25
    assert "less CPU time is possible" in matrix("report", found["folder"]).stdout


def test_a_candidate_that_hangs_is_dropped_and_the_search_goes_on(matrix):
    hang = "\nif ort.InferenceSession('det.onnx', options).get_session_options().intra_op_num_threads > 1:\n    time.sleep(3600)\n"
    write_project(matrix, "import time\n" + RELOADING + hang + LOOP)
    found = result_of(matrix, "tune", sys.executable, *LARGE_GAINS_ONLY, *PROGRAM)
    assert [change["kind"] for change in found["changes"]] == ["reload"]
    reasons = [
        tried["reason"] for tried in found["tried"] if "onnxruntime threads" in tried["label"]
    ]
    assert reasons and all(reason.endswith("has not ended") for reason in reasons)


def test_a_manifest_gets_the_variable(matrix, runtime_image):
    write_threaded_project(matrix, ENDLESS_LOOP)
    script = EIGHT_THREADS.replace("= 8", "= int(os.environ['OMP_NUM_THREADS'])")
    matrix.write("app.py", "import os\n" + script + ENDLESS_LOOP)
    variable = '          env:\n            - name: OMP_NUM_THREADS\n              value: "8"\n'
    manifest = matrix.write("job.yaml", MANIFEST.format(image=runtime_image) + variable)
    found = result_of(matrix, "tune", "job.yaml", *LARGE_GAINS_ONLY, *PROGRAM)
    assert "limited to 0.5 CPUs" in found["changes"][0]["text"]
    apply_patch(matrix, found)
    assert manifest.read_text().endswith(variable.replace("8", "1"))


def test_a_service_that_is_built_gets_the_patch_in_its_dockerfile(matrix, runtime_image):
    write_threaded_project(matrix, ENDLESS_LOOP)
    # The script is not in the user's files, as is the case for an installed application.
    script = (matrix.folder / "app.py").read_bytes().hex()
    (matrix.folder / "app.py").unlink()
    install = f"RUN python -c \"open('/srv/app.py', 'wb').write(bytes.fromhex('{script}'))\"\n"
    dockerfile = matrix.write(
        "Dockerfile", f"FROM {runtime_image}\nWORKDIR /srv\nCOPY det.onnx .\n{install}"
    )
    matrix.write("compose.yaml", "services:\n  app:\n    build: .\n    cpus: 0.5\n")
    before = snapshot(matrix.folder)
    found = result_of(matrix, "tune", "compose.yaml", *LARGE_GAINS_ONLY, *PROGRAM)
    assert snapshot(matrix.folder) == before
    assert [change["settings"] for change in found["changes"]] == [{"threads": "1"}]
    apply_patch(matrix, found)
    assert "COPY python-startup" in dockerfile.read_text()


@pytest.mark.parametrize(
    ("code", "work"),
    [(ENDLESS_LOOP, PROGRAM), (SERVER, REQUESTS + PROGRAM)],
    ids=["program", "server"],
)
def test_why_patches_the_thread_count_that_suits_a_limit(matrix, runtime_image, code, work):
    write_threaded_project(matrix, code)
    matrix.write("compose.yaml", f"services:\n  app:\n    image: {runtime_image}\n    cpus: 0.25\n")
    found = result_of(matrix, "why", "cpus=2", "compose.yaml", *LARGE_GAINS_ONLY, *work)
    fixes = found["limit_fixes"]
    assert fixes["limit"]["cpus"] > 0.25
    apply_patch(matrix, fixes["threads"])
    assert "intra_op_num_threads = 1" in (matrix.folder / "app.py").read_text()


def test_a_program_is_moved_to_an_unused_gpu_at_full_precision(matrix, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(CUDA_BUILD)
    (record := site / "onnxruntime_gpu-1.20.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.20.0\n")
    convolutions(matrix.folder / "det.onnx", 1, (1, 8, 64, 64))
    matrix.write("app.py", EIGHT_THREADS.replace("= 8", "= 1") + ENDLESS_LOOP)
    arguments = ["--json", "--set", f"env.PYTHONPATH={site}", *LARGE_GAINS_ONLY, *PROGRAM]
    done = matrix("tune", sys.executable, *arguments, env=with_nvidia_smi(site, TWO_CARDS))
    found = json.loads(done.stdout)
    assert [change["kind"] for change in found["changes"]] == ["device"]
    assert found["outputs"] == "match"
    assert "'use_tf32': '0'" in found["diff"]
