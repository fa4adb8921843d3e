import re
from pathlib import Path

import onnx
import pytest

from matrix.workload.builtin import GraphBuilder

NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_plans(matrix, example):
    planned = matrix.json("plan", example, "--dockerfiles", "rendered", env=NO_DOCKER)
    assert {item["status"] for item in planned["environments"]} == {"ok"}
    images = [
        item for item in planned["environments"] if (item["image"] or "").startswith("matrix-env:")
    ]
    assert len(list(matrix.folder.glob("rendered/*/Dockerfile"))) == len(images)


def test_init_writes_a_spec_that_plans_and_overwrites_nothing(matrix):
    matrix("init", "builtin:stem")
    planned = matrix("plan", "matrix.yaml", env=NO_DOCKER)
    assert "onnxruntime=1.20.1 (baseline)" in planned.stdout and "venv" in planned.stdout
    assert "virtualenvs" in planned.stderr
    assert "exists" in matrix("init", "builtin:focus", code=2).stderr
    matrix("init", "builtin:focus", "--force")
    assert "builtin:focus" in (matrix.folder / "matrix.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "spec.yaml"], "spec.yaml:2: unknown key 'treads'. Did you mean 'threads'?"),
        (["run", "absent.yaml"], "absent.yaml: No such file"),
        (["run", "yolo.onnx"], "`matrix init yolo.onnx`"),
        (["run", "good.yaml", "--budget", "9"], "--budget: '9' needs a positive number and a unit"),
        (["plan", "checkpoint.yaml"], "Use engine: torch, or export the model"),
        (["plan", "commas.yaml"], "write [1.20.1, 1.21.0]"),
        (["plan", "excluding.yaml"], "no combination has these values"),
        (["plan", "folder.yaml"], "such as ../../bin/python"),
        (["explain", ".", "a", "b"], "takes the YAML spec"),
        (["report", ".", "--out", "r.pdf"], "no format has this suffix"),
        (["plan", "socket.yaml"], "a Docker daemon runs only containers"),
        (["run"], "Missing argument"),
        (["run", "good.yaml", "--out", "."], "is not empty"),
        (["run", "good.yaml", "--resume"], "to resume"),
        (["run", "good.yaml", "--cancel"], "needs --slurm"),
        (["plan", "impossible.yaml"], "no environment is possible"),
        (["explain", "good.yaml", "threads=1", "thread=2"], "Did you mean 'threads=2'?"),
        (["bisect", "good.yaml", "opencv", "4.6.0", "4.10.0"], "never loads opencv"),
        (["extract", "."], "not a run folder"),
        (["build", "good.yaml", "--push"], "needs `registry"),
    ],
)
def test_bad_usage_is_one_json_error_and_leaves_no_run(matrix, arguments, words):
    matrix.write("spec.yaml", "model: builtin:stem\ntreads: 1")
    matrix.write("good.yaml", "{model: 'builtin:stem', launcher: host, matrix: {threads: [1, 2]}}")
    matrix.write(
        "impossible.yaml",
        "{model: 'builtin:stem', launcher: docker, cuda: 11.8, onnxruntime: 1.21.0}",
    )
    matrix.write("yolo.pt", "PK\x03\x04")
    matrix.write("socket.yaml", "{model: 'builtin:stem', launcher: venv, machine: 'unix:///none'}")
    matrix.write("checkpoint.yaml", "model: yolo.pt")
    matrix.write("commas.yaml", "model: builtin:stem\nmatrix:\n  onnxruntime: 1.20.1, 1.21.0")
    matrix.write(
        "excluding.yaml", "model: builtin:stem\nmatrix: {threads: [1, 2], exclude: [{threads: 3}]}"
    )
    matrix.write("folder.yaml", "{model: 'builtin:stem', launcher: host, interpreter: ../..}")
    assert words in matrix.json(*arguments, code=2)["error"]
    assert not (matrix.folder / "runs").exists()


def test_an_impossible_combination_in_a_matrix_is_skipped(matrix):
    summary = matrix.run(
        "{model: 'builtin:focus', metric: first, environments: {a: {launcher: host}, b: {launcher: venv, python: 3.13, onnxruntime: 1.15.1}}}",
        "--check",
        code=4,
    )
    assert [item["status"] for item in summary["environments"]] == ["ok", "skipped"]


def test_a_credential_reaches_no_file(matrix):
    matrix.write("tell.py", "import os; print(os.environ['MY_TOKEN'])")
    matrix.run(
        "{model: 'builtin:focus', launcher: host, metric: first, setup: tell.py, env: {MY_TOKEN: s3cr3t-value}}",
        "--out",
        "out",
    )
    files = [path.read_bytes() for path in (matrix.folder / "out").rglob("*") if path.is_file()]
    assert not any(b"s3cr3t-value" in data for data in files)
    assert next((matrix.folder / "out").rglob("run.log")).read_text().startswith("<hidden>")


def test_plan_says_when_cuda_would_be_timed_on_the_cpu(matrix):
    matrix.write(
        "spec.yaml", "{model: 'builtin:stem', launcher: docker, matrix: {cuda: [11.8, 12.4]}}"
    )
    said = matrix("plan", "spec.yaml", env=NO_DOCKER).stdout
    assert "is timed on the CPU" in said and "onnxruntime-gpu<1.19" in said


def test_faults_in_your_own_code_name_the_file_and_the_fix(matrix):
    matrix.write("before.py", "import not_installed")
    matrix.write("steps.py", "def forgetful(image): pass")
    summary = matrix.run(
        """
model: builtin:focus
launcher: host
environments:
  setup: {setup: before.py}
  stage: {stages: {preprocess: "steps.py:forgetful"}}
  command: {command: python steps.py}
""",
        code=3,
    )
    setup, stage, command = (item["error"] for item in summary["environments"])
    assert "before.py" in setup and "`packages`" in setup
    assert "steps.py:forgetful" in stage and "must return float32 [1, 3, 640, 640]" in stage
    assert "`command.files`" in command


def test_what_setup_makes_stays_alive(matrix):
    matrix.write("hog.py", "import os\nclass Hog:\n    def __del__(self): os._exit(9)\nhog = Hog()")
    summary = matrix.run("{model: 'builtin:focus', launcher: host, metric: first, setup: hog.py}")
    assert summary["environments"][0]["status"] == "ok"


def test_resuming_takes_another_tolerance_and_names_any_other_change(matrix):
    spec = "launcher: host\ncommand: {run: 'echo $MS', time: '(\\d+)'}\nenvironments: {a: {env.MS: 100}, b: {env.MS: 105}}\n"
    assert matrix.run(spec)["comparisons"][0]["verdict"] == "slower"
    assert matrix.run(spec + "tolerance: 10%", "--resume")["comparisons"][0]["verdict"] == "same"
    assert "Nothing is left to measure" in matrix("run", "spec.yaml", "--resume").stderr
    for changed, words in {
        spec.replace("105", "106"): "environments.b.env.MS has changed from 105 to 106",
        spec.replace("105}", "105}, c: {}"): "environments.c was added",
        spec.replace(", b: {env.MS: 105}", ""): "environments.b was removed",
    }.items():
        assert words in matrix.run(changed, "--resume", code=2)["error"]


def test_two_models_are_told_apart_and_a_changed_one_is_named(matrix):
    def save(name, operators):
        graph, tensor = GraphBuilder(), "images"
        for operator in operators:
            tensor = graph.node(operator, tensor)
        onnx.save(graph.model("m", [512, 512], [512, 512]), matrix.folder / name)

    save("short.onnx", ["Sin"])
    save("long.onnx", ["Sin", "Cos"] * 5)
    spec = "{launcher: host, threads: 1, budget: 1s, matrix: {model: [short.onnx, long.onnx]}}"
    matrix.run(spec, "--out", "out")
    assert re.search(r"total +1 +10 +1 +10\n", matrix("report", "out", "--all").stdout)
    assert "ran different ones" in matrix("extract", "out", code=2).stderr
    save("long.onnx", ["Cos"])
    assert "long.onnx has changed" in matrix.run(spec, "--out", "out", "--resume", code=2)["error"]


def test_doctor_says_when_no_daemon_answers(matrix):
    engine = matrix.json("doctor", env=NO_DOCKER)["findings"][0]
    assert engine["check"] == "engine" and "Start Docker" in engine["fix"]


def test_a_later_workload_keeps_the_log_of_a_failure(matrix, one_launch):
    hook = "import os\nif not os.path.exists(MARK):\n    open(MARK, 'w')\n    print('first words')\n    raise SystemExit\nprint('later words')"
    matrix.write("hook.py", hook.replace("MARK", repr(str(matrix.folder / "mark"))))
    spec = "launcher: host\nsetup: hook.py\nmodels: ['builtin:stem', 'builtin:focus']"
    run, summary = one_launch(spec, layers=False)
    log = (run.folder / summary.environments[0].log).read_text()
    assert "first words" in log and "later words" in log
