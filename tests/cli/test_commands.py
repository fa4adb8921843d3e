from pathlib import Path

import pytest

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_plans(matrix, example):
    planned = matrix.json("plan", example, "--dockerfiles", "rendered", env=NO_ENGINE)
    assert {item["status"] for item in planned["environments"]} == {"ok"}
    images = [
        item for item in planned["environments"] if (item["image"] or "").startswith("matrix-env:")
    ]
    assert len(list(matrix.folder.glob("rendered/*/Dockerfile"))) == len(images)


def test_init_writes_a_spec_that_plans_and_overwrites_nothing(matrix):
    matrix("init", "builtin:stem")
    planned = matrix("plan", "matrix.yaml", env=NO_ENGINE)
    assert "onnxruntime=1.20.1 (baseline)" in planned.stdout and "venv" in planned.stdout
    assert "virtualenvs" in planned.stderr
    assert "exists" in matrix("init", "builtin:focus", code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "spec.yaml"], "spec.yaml:2: unknown key 'treads'. Did you mean 'threads'?"),
        (["run", "absent.yaml"], "absent.yaml: No such file"),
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


def test_doctor_says_when_no_engine_answers(matrix):
    engine = matrix.json("doctor", env=NO_ENGINE)["findings"][0]
    assert engine["check"] == "engine" and "Start Docker" in engine["fix"]
