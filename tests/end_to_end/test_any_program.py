"""Programs of any kind run in images, with or without Python."""

import json

import pytest

from tests.applications import LOOP, write_application

ONCE = '#!/bin/sh\nsleep "${NAP:-0.1}"\necho done\n'


@pytest.mark.slow
def test_why_runs_the_own_command_of_an_image_without_python(matrix, bare_base):
    matrix.write("once.sh", ONCE).chmod(0o755)
    image = f'FROM {bare_base}\nWORKDIR /app\nCOPY once.sh .\nCMD ["./once.sh"]\n'
    matrix.write("Dockerfile", image)
    matrix.write("compose.yaml", "services: {app: {build: ., environment: {NAP: '0.6'}}}")
    result = json.loads(matrix("why", "Dockerfile", "compose.yaml", "--json").stdout)
    (comparison,) = result["comparisons"]
    assert (comparison["verdict"], comparison["phase"]) == ("slower", "whole")
    assert comparison["outputs"] == "match"
    assert "env.NAP" in json.dumps(result["causes"])


def test_a_script_that_is_sent_to_an_image_stays_executable(matrix, bare_base, one_launch):
    matrix.write("once.sh", ONCE).chmod(0o755)
    _, summary = one_launch(f"launcher: docker\nimage: {bare_base}\nprogram: ./once.sh")
    assert summary.environments[0].error is None
    assert summary.measurements[0].value >= 100


@pytest.mark.slow
def test_a_shell_script_in_an_image_is_followed_into_its_python(matrix, runtime_image, one_launch):
    write_application(matrix.folder, LOOP)
    run, summary = one_launch(
        f"launcher: docker\nimage: {runtime_image}\nprogram: sh -c 'python3 app.py'"
    )
    assert summary.environments[0].error is None
    (measurement,) = summary.measurements
    assert [model.name for model in measurement.models] == ["det.onnx", "rec.onnx"]
    fingerprint = run.fingerprint(measurement.workload, measurement.environment)
    assert "packages.onnxruntime" in fingerprint.facts and run.outputs(fingerprint)
