import shlex

import pytest

from matrix.spec.disclosure import DisclosurePolicy, is_public
from matrix.spec.dockerfile_masking import masked_dockerfile


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("OMP_WAIT_POLICY", "passive", True),
        ("BATCH", "32", True),
        ("DEBUG", "true", True),
        ("MAX_TOKENS", "4096", True),
        ("CAMERA_LOGIN", "marmalade", False),
        ("SITE", "marmalade", False),
        ("CAMERA", "10.1.2.3", False),
        ("DOOR_PIN", "4711", False),
        ("API_KEY", "7", False),
        ("ORT_LOGIN", "marmalade", False),
    ],
)
def test_a_variable_is_shown_only_if_it_affects_speed_or_is_harmless(name, value, expected):
    assert is_public(name, value) is expected


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("python app.py -p plum --size 640 -v", "python app.py -p ? --size 640 -v"),
        ("python -u -m pkg.cli plum --site=plum", "python -u -m pkg.cli ? --site=?"),
        ("python -X dev app.py plum", "python -X dev app.py ?"),
        ("bench -pplum --pin 4711 --device cuda:0", "bench -p? --pin ? --device cuda:0"),
        ("SITE=plum taskset -c 0 ./bench 'a plum'", "SITE=? taskset -c 0 ./bench ?"),
        ("python -c 'login(1)'", "python -c ?"),
        ("sh -c 'bench -p plum; other $SITE'", "sh -c 'bench -p ?; other $SITE'"),
        ("bench clip.mp4 other.mp4", "bench clip.mp4 ?"),
        ("bench cGx1bQ==", "bench ?"),
    ],
)
def test_arguments_are_hidden_in_a_line_and_in_a_list(line, shown):
    disclosure = DisclosurePolicy(is_project_file=lambda word: word == "clip.mp4")
    shown = shown.replace("?", "<hidden>")
    assert disclosure.mask_command_line(line) == shown
    assert disclosure.mask_arguments(shlex.split(line)) == shlex.split(shown)


def test_a_dockerfile_keeps_what_its_build_needs():
    text = """ARG BASE=python:3.12-slim
FROM $BASE
ARG SITE=?
ENV OMP_NUM_THREADS=1 \\
    # A comment.
    LOGIN=? PATH=/opt/bin:$PATH
RUN SITE=? pip install numpy
CMD ["python", "app.py", "-p", ?]
"""
    masked = masked_dockerfile(text.replace("?", '"a plum"') + "ENV OLD a plum", DisclosurePolicy())
    assert masked == text.replace("?", '"<hidden>"') + 'ENV OLD="<hidden>"'
