"""Which changes are proposed for what a launch showed, and what their start-up code does."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from matrix.compare.summary import CounterFigures
from matrix.engines import PYTHON_ENGINES
from matrix.investigate.tuning.changes import CHANGE_KINDS, propose_changes
from matrix.investigate.tuning.observation import Observation
from matrix.investigate.tuning.remedies import startup_code, with_flags
from matrix.results.manifest import EnvironmentFingerprint
from matrix.spec.environment import make_environment
from tests.applications import convolutions

SESSION = {
    "graph_optimization_level": "ORT_ENABLE_ALL",
    "execution_mode": "ORT_SEQUENTIAL",
    "intra_op_num_threads": "0",
    "provider": "CPUExecutionProvider",
}
OPENVINO = {"provider.performance_hint": "THROUGHPUT", "threads.runtime": "16"}


@pytest.fixture
def propose(tmp_path):
    def propose(
        model=SESSION, facts=None, command="python -m app", clients="1", env=None, **counters
    ):
        flat = {"launcher": "host", "server": command, "server.concurrency": clients}
        flat |= {f"env.{name}": value for name, value in (env or {}).items()}
        flat["server.requests"] = ["curl localhost:8000/"]
        known = {"cpu.count": "16", "packages.onnxruntime": "1.29.0", "tree.processes": "1"}
        known |= {f"program.det.v1.onnx.{key}": value for key, value in model.items()}
        fingerprint = EnvironmentFingerprint(
            workload="", environment="", facts=known | (facts or {})
        )
        series = SimpleNamespace(
            fingerprint=fingerprint,
            measurement=SimpleNamespace(counters=CounterFigures(**counters), cpu_ms=10, mean_ms=10),
        )
        observation = Observation(make_environment("", flat, tmp_path).settings, series)
        kinds = CHANGE_KINDS.keys() - {"reload"}
        return {change.label: change for change in propose_changes(observation, kinds)}

    return propose


@pytest.mark.parametrize(
    ("facts", "counts"),
    [
        ({"cgroup.cpus": "2.5"}, "123"),
        ({"affinity": "0,1,2,3"}, "124"),
        ({"cgroup.cpus": "0.5"}, "1"),
    ],
)
def test_thread_counts_follow_the_limit_or_the_cpuset(propose, facts, counts):
    labels = {label for label, change in propose(facts=facts).items() if change.kind == "threads"}
    assert labels == {f"onnxruntime threads={count}" for count in counts}


@pytest.mark.parametrize(
    ("release", "in_use", "variables"),
    [("1.29.0", "0", {"ORT_INTRA_OP_NUM_THREADS": "1"}), ("1.28.1", "0", {}), ("1.29.0", "8", {})],
)
def test_a_variable_is_used_only_where_it_takes_effect(propose, release, in_use, variables):
    found = propose(SESSION | {"intra_op_num_threads": in_use}, {"packages.onnxruntime": release})
    assert found["onnxruntime threads=1"].remedies[0].variables == variables


def test_a_variable_of_the_deployment_that_holds_the_thread_count_is_tried_first(propose):
    env = {"NUM_THREADS": "8", "BATCH": "8", "IO_THREADS": "2"}
    change = propose(SESSION | {"intra_op_num_threads": "8"}, env=env)["onnxruntime threads=1"]
    assert [remedy.variables for remedy in change.remedies] == [{"NUM_THREADS": "1"}, {}]


def test_competing_pools_are_shrunk_together(propose):
    change = propose(facts={"pools.opencv": "16", "pools.blas": "16"})["OpenCV and BLAS threads=1"]
    assert change.remedies[0].variables == {
        "OPENCV_FOR_THREADS_NUM": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def test_a_pytorch_model_gets_only_pytorchs_thread_counts(propose):
    model = {"num_threads": "16", "num_interop_threads": "16", "provider.simd": "AVX2"}
    found = propose(model, {"cgroup.cpus": "1", "pools.torch": "16", "pools.openmp": "16"})
    assert [label for label in found if found[label].kind == "threads"] == ["torch threads=1"]
    assert found["torch threads=1"].remedies[0].variables == {"OMP_NUM_THREADS": "1"}


def test_the_allocator_is_tried_only_with_many_page_faults(propose):
    glibc = {"libc": "glibc 2.36"}
    assert propose(facts=glibc, page_faults=5000)["malloc thresholds"].is_indicated
    assert "malloc thresholds" not in propose(facts=glibc, page_faults=3)


def test_workers_times_threads_fit_the_limit(propose):
    command = "gunicorn -w 9 app:app"
    change = propose(facts={"cgroup.cpus": "4"}, command=command, clients="8")[
        "workers=2 threads=2"
    ]
    assert with_flags(command.split(), change.remedies[0].flags) == [
        "gunicorn",
        "-w",
        "2",
        "app:app",
    ]
    assert "instead of 9" in change.text
    # Otherwise 4 workers could win the first race, and 2 would never be launched.
    assert change.is_indicated


@pytest.mark.parametrize(
    ("flat", "package", "is_proposed"),
    [
        ({"launcher": "host"}, "onnxruntime-gpu", True),
        ({"launcher": "host"}, "onnxruntime", False),
        ({"launcher": "docker", "image": "app", "gpus": "all"}, "onnxruntime-gpu", True),
        ({"launcher": "docker", "image": "app"}, "onnxruntime-gpu", False),
    ],
)
def test_a_model_is_moved_only_to_a_gpu_that_it_already_has(tmp_path, flat, package, is_proposed):
    facts = SESSION | {"runtime": "onnxruntime 1.20", f"packages.{package}": "1.20"}
    side = EnvironmentFingerprint(workload="m", environment="", facts=facts, machine_gpus=["T4"])
    settings = make_environment("", flat | {"model": "builtin:stem"}, tmp_path).settings
    observation = Observation(settings, SimpleNamespace(fingerprint=side, workload="m"))
    found = [c.remedies[0].model_settings for c in propose_changes(observation, ["device"])]
    assert found == [{"device": "cuda", "options.use_tf32": "0"}] * is_proposed


def test_no_proposal_lowers_the_precision_or_raises_a_limit(propose):
    on_gpu = SESSION | {"provider": "CUDAExecutionProvider", "cudnn_conv_algo_search": "EXHAUSTIVE"}
    found = propose(on_gpu) | propose(OPENVINO | {"provider.num_streams": "4"})
    assert {
        key for change in found.values() if change.kind == "option" for key in change.settings
    } == {
        f"options.{name}"
        for name in (
            "graph_optimization_level",
            "execution_mode",
            "cudnn_conv_algo_search",
            "performance_hint",
            "num_streams",
        )
    }


def test_the_start_up_code_overrides_a_librarys_options_and_reuses_its_session(tmp_path):
    convolutions(tmp_path / "m.onnx", 1)
    options = {"threads": "1", "reuse": "1", "graph_optimization_level": "extended"}
    options |= {"session.intra_op.allow_spinning": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    library = """
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 8
first, second = (onnxruntime.InferenceSession("m.onnx", sess_options=options) for _ in "12")
used = second.get_session_options()
spinning = used.get_session_config_entry("session.intra_op.allow_spinning")
print(used.intra_op_num_threads, used.graph_optimization_level.name, spinning, first._sess is second._sess)
"""
    code = startup_code({"onnxruntime": options}) + library
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["1", "ORT_ENABLE_EXTENDED", "0", "True"]


def test_opencv_keeps_the_forced_count_and_gives_each_thread_its_own_network(tmp_path):
    convolutions(tmp_path / "m.onnx", 1, (1, 8, 4, 4))
    library = """
import concurrent.futures
cv2.setNumThreads(8)
read = lambda: cv2.dnn.readNetFromONNX("m.onnx")
print(cv2.getNumThreads(), read() is read(), concurrent.futures.ThreadPoolExecutor().submit(read).result() is read())
"""
    code = startup_code({"opencv": {"threads": "1", "reuse": "1"}}) + library
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["1", "True", "False"]


@pytest.mark.parametrize("engine", PYTHON_ENGINES)
def test_every_runtime_writes_valid_start_up_code(engine):
    compile(startup_code({engine: {"threads": "2", "reuse": "1"}}), "sitecustomize.py", "exec")


def test_the_start_up_code_asks_for_cuda_without_tf32_and_keeps_a_later_option():
    options = {"device": "cuda", "use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    runtime = """
import sys, types
class InferenceSession:
    def __init__(self, model, options, providers, provider_options):
        print(providers, provider_options)
sys.modules["onnxruntime"] = types.SimpleNamespace(InferenceSession=InferenceSession)
"""
    library = (
        "InferenceSession('m.onnx', providers=['CPUExecutionProvider'], provider_options=[{}])"
    )
    code = runtime + startup_code({"onnxruntime": options}) + library
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    cuda = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"})
    assert printed.strip() == f"{[cuda, 'CPUExecutionProvider']} None"
