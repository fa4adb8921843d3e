"""Commits with a Dockerfile and image tags, against a real engine."""

import json

import pytest

from tests.applications import OPEN, write_application
from tests.history.conftest import project  # noqa: F401

PROGRAM = ("--json", "--", "python", "app.py")
SCRIPT = OPEN + "for _ in range(12): frame(); time.sleep(0.01)"


def test_an_image_that_docker_lacks_is_refused_before_anything_runs(matrix, base):
    done = matrix("bisect", "--images", f"{base},no-such-image", *PROGRAM, code=2)
    assert "Docker has no image no-such-image" in done.stderr
    assert not (matrix.folder / "runs").exists()


@pytest.mark.slow
def test_the_first_slow_image_is_found_past_one_that_crashes(matrix, runtime_image, build_by_hand):
    write_application(matrix.folder, SCRIPT)
    tags = [
        build_by_hand(f"matrix-test-history:{number}", f"FROM {runtime_image}\nENV NAP={nap}")
        for number, nap in enumerate((0, 0, 0.05, "broken", 0.05, 0.05, 0.05))
    ]
    found = json.loads(matrix("bisect", "--images", ",".join(tags), *PROGRAM).stdout)
    assert (found["kind"], found["last_good"], found["first_bad"]) == ("image", *tags[1:3])


@pytest.mark.slow
def test_each_commit_is_built_from_its_own_dockerfile(matrix, project, runtime_image):  # noqa: F811
    write_application(matrix.folder, SCRIPT)
    start = f"FROM {runtime_image}\nWORKDIR /app\nCOPY . .\n"
    project.commit({"Dockerfile": start}, tag="v1")
    broken = project.commit({"Dockerfile": start + "RUN false\n"})
    slow = project.commit({"Dockerfile": start + "ENV NAP=0.05\n"})
    project.write({"Dockerfile": "FROM the-work-tree"})
    found = json.loads(matrix("bisect", "--git", "v1..", *PROGRAM).stdout)
    assert (found["first_bad"], found["skipped_between"]) == (slow, [broken])
    assert "+ENV NAP=0.05" in found["diff"]["text"]
