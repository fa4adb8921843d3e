from operator import attrgetter

import pytest


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("python: 3.10", "python.version", "3.10"),
        ("opencv: 4.10", "opencv.version", "4.10"),
        ("onnxruntime: v1.21.0rc1", "onnxruntime.version", "1.21.0rc1"),
        (
            "env: {A: NO, B: 010, C: 1e3, D: 'null', E: 1:30}",
            "env",
            {"A": "NO", "B": "010", "C": "1e3", "D": "null", "E": "1:30"},
        ),
        ("env: [A=1, B=x=y]", "env", {"A": "1", "B": "x=y"}),
        ("opencv.flags.WITH_IPP: OFF", "opencv.flags", {"WITH_IPP": "OFF"}),
        (
            "options: {session: {disable_prepacking: 1}}",
            "options",
            {"session.disable_prepacking": "1"},
        ),
        ("cuda: {version: 12.8, arch: [7.5, 86, sm_120]}", "cuda.arch", ("7.5", "8.6", "12.0")),
        ("memory: 1.5 GiB", "memory", 3 * 2**29),
        ("pace: 30 FPS", "pace", 30),
        ("ssbd: ON", "ssbd", True),
        ("cpuset: [0-1, 4]", "cpuset", "0-1,4"),
        ("gpus: 1", "gpus", "1"),
        ("gpus: [1]", "gpus", "device=1"),
        ("gpus: All", "gpus", "all"),
        ("seccomp: off", "seccomp", "unconfined"),
        ("apt: git, curl", "apt", ("git", "curl")),
        ("streams: 2", "streams", (None, None)),
        ("opencv: 4.10.0", "engine", "opencv"),
        ("opencv: 4.10.0\nonnxruntime: 1.21.0", "engine", "onnxruntime"),
        ("x-shared: &s {threads: 3, cpus: 1}\nenvironments: {a: {<<: *s, cpus: 2}}", "threads", 3),
        ("x-shared: &s {threads: 3, cpus: 1}\nenvironments: {a: {cpus: 2, <<: *s}}", "cpus", 2),
    ],
)
def test_values(settings, text, field, expected):
    assert attrgetter(field)(settings(text)) == expected


def test_whole_run_keys(load):
    run = load("tolerance: 5 %\nbudget: 2min\nseed: 7\nmetric: P99").run
    assert (run.tolerance, run.budget, run.seed, run.metric) == (0.05, 120, 7, "p99")


@pytest.mark.parametrize("path", ["sub/m.onnx", r"sub\m.onnx", "./sub/m.onnx"])
def test_paths_are_relative_to_the_spec(settings, tmp_path, path):
    assert settings("", {"sub/m.onnx": ""}, model=path).model == str(tmp_path / "sub/m.onnx")


SAMPLE = "model: builtin:stem\nengine: opencv\nmatrix:\n  threads: [1, 2]\n"


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.upper().encode(),
        SAMPLE.replace("\n", "  # é\n\n").encode(),
        f"---\n{SAMPLE}---\n".encode(),
        b'{"model": "builtin:stem", "engine": "opencv", "matrix": {"threads": [1, 2]}}',
    ],
    ids=["crlf", "bom", "utf-16", "upper case", "comments", "document marks", "json"],
)
def test_files_as_saved_give_the_same_environments(load, saved):
    found = [
        (item.name, item.settings.model, item.settings.engine)
        for item in load("", {"spec.yaml": saved}).environments
    ]
    assert found == [(f"threads={count}", "builtin:stem", "opencv") for count in (1, 2)]
