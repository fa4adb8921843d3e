"""matrix as an aarch64 program under qemu-user. `.ci/systems/aarch64` runs this."""

import json
import os

import pytest

from matrix.errors import ExitCode

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        "MATRIX_TEST_QEMU_USER" not in os.environ, reason="needs .ci/systems/aarch64"
    ),
]


def test_the_report_says_that_it_was_emulated_and_the_gate_stays_shut(matrix):
    spec = "model: builtin:focus\nlauncher: host\nbudget: 1s\nmatrix: {threads: [1, 2]}"
    summary = matrix.run(spec, "--out", "run", "--not-slower", "--check", code=ExitCode.UNDECIDED)
    [compared] = summary["comparisons"]
    assert (compared["verdict"], compared["outputs"]) == ("inconclusive", "match")
    assert "under emulation (qemu-user)" in (matrix.folder / "run/report.md").read_text("utf-8")
    path = next(matrix.folder.glob("run/environments/*/fingerprint-*.json"))
    facts = json.loads(path.read_bytes())["facts"]
    assert (facts["cpu.architecture"], facts["cpu.model"]) == ("aarch64", "Arm part 0xd0c")
    assert "asimddp" in facts["cpu.features"].split()
