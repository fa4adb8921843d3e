"""From a virtualenv and a deployment to the cause, against a real engine."""

import json
import sys
import zipfile

import pytest

from tests.applications import OPEN, write_application

SECRETS = ("hunter2hunter2", "sk9fK2mQ7xLp0aZ4", "swordfish", "image7secret9value")
DOCKERFILE = """\
FROM {image}
ENV BOXES=12 APP_ENV=production
ENV LICENSE={secret}
WORKDIR /app
COPY app.py *.onnx ./
ENTRYPOINT ["python", "app.py"]
"""
COMPOSE = f"""\
services:
  reader:
    build: .
    env_file: app.env
    environment: [TZ=UTC, DB_PASSWORD={SECRETS[0]}]
    mem_limit: 1g
    ports: ["80:80"]
"""
PRINTS_ALL = "import os; print(dict(os.environ), flush=True)\n"


def everything_in(folder):
    for path in folder.rglob("*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from (archive.read(name) for name in archive.namelist())
        elif path.is_file():
            yield path.read_bytes()


def why_with_secrets(matrix, runtime_image, *flags):
    """Runs `why` on a deployment full of credentials, and checks that no output holds one."""
    write_application(matrix.folder)
    matrix.write(
        "app.py",
        PRINTS_ALL
        + OPEN
        + "for _ in range(40): frame(); time.sleep(0.004 * int(os.environ.get('BOXES', 2)))",
    )
    matrix.write("Dockerfile", DOCKERFILE.format(image=runtime_image, secret=SECRETS[3]))
    matrix.write("compose.yaml", COMPOSE)
    matrix.write("app.env", f"STRIPE={SECRETS[1]}\nDB=pg://me:{SECRETS[2]}@db/x\n")
    sides = sys.executable, "compose.yaml", "--set", "tolerance=30%"
    done = matrix("why", *sides, *flags, "--", "python", "app.py")
    kept = matrix.json("plan", "runs/why-1/spec.yaml")["environments"][1]["settings"]
    assert (kept["dockerfile"], kept["memory"]) == ("./Dockerfile", "1g")
    assert "/app.py" in matrix("bundle", "runs/why-1", "--with-sources").stdout
    written = [*everything_in(matrix.folder / "runs"), done.stdout.encode(), done.stderr.encode()]
    assert any(b"'TZ': 'UTC'" in data for data in written)
    assert [secret for secret in SECRETS if any(secret.encode() in data for data in written)] == []
    return done.stdout


def test_why_on_a_deployment_writes_no_secret(matrix, compose, runtime_image):
    text = why_with_secrets(matrix, runtime_image, "--budget", "20s")
    assert "Measured without these parts of compose.yaml: ports" in " ".join(text.split())
    # The measured program is the image's entrypoint.
    assert "was skipped" not in text


@pytest.mark.slow
def test_why_names_the_variable_in_the_image(matrix, compose, runtime_image):
    text = why_with_secrets(matrix, runtime_image)
    for part in (
        "reader (compose.yaml) takes",
        "Where    By Python function",
        "by model:\n         outside inference",
        "Cause    BOXES=12, set by the image. Without this setting,",
        "Fix      Remove ENV BOXES from Dockerfile:2",
    ):
        assert part in text


def test_a_container_is_only_inspected_and_its_settings_take_effect(
    matrix, docker, runtime_image, one_launch
):
    write_application(matrix.folder)
    seen = "import os, resource; print('seen', os.getuid(), os.getcwd(), resource.getrlimit(resource.RLIMIT_NOFILE), os.access('.', os.W_OK), os.access('/out', os.W_OK), os.environ['A'], flush=True)\n"
    matrix.write("app.py", seen + (matrix.folder / "app.py").read_text())
    matrix.folder.chmod(0o777)
    running = docker.containers.run(
        runtime_image,
        ["sleep", "600"],
        detach=True,
        network_mode="none",
        environment={"A": "b"},
        user="1234",
        working_dir="/app",
        nano_cpus=1_500_000_000,
        ulimits=[{"Name": "nofile", "Soft": 200, "Hard": 300}],
        volumes=[f"{matrix.folder}:/app"],
        tmpfs={"/out": ""},
    )
    try:
        running.reload()
        before = running.attrs["State"]
        run, summary = one_launch(
            f"program: python app.py\ncontainer: {running.name}", layers=False
        )
        running.reload()
        assert running.attrs["State"] == before and not running.attrs["ExecIDs"]
    finally:
        running.remove(force=True)
    assert summary.environments[0].error is None
    assert run.fingerprint("app", "default").facts["cgroup.cpus"] == "1.5"
    log = (run.folder / run.environment_file_name("default", "run.log")).read_text()
    assert "seen 1234 /app (200, 300) True True b" in log


def test_a_program_that_the_image_lacks_runs_in_a_copy_of_its_folder(
    matrix, runtime_image, one_launch
):
    write_application(matrix.folder)
    matrix.write("result.txt", "mine")
    matrix.write(
        "app.py",
        "open('result.txt', 'w').write('theirs')\n" + (matrix.folder / "app.py").read_text(),
    )
    _, summary = one_launch(
        f"program: python app.py\ndocker_run: docker run -u 1234 {runtime_image}", layers=False
    )
    assert summary.environments[0].error is None
    assert "in a copy of your folder" in summary.environments[0].notes[0]
    assert (matrix.folder / "result.txt").read_text() == "mine"


def test_an_entrypoint_that_starts_the_application_is_never_run(
    matrix, runtime_image, build_by_hand, one_launch
):
    image = build_by_hand(
        "starts:test",
        f"""FROM {runtime_image}
RUN printf '#!/bin/sh\\necho APPLICATION >&2\\nexec serve "$@"\\n' >/usr/bin/start && chmod +x /usr/bin/start && ln -s /usr/bin/start /usr/bin/entry
ENTRYPOINT ["env", "OMP_WRAPPED=1", "entry"]
""",
    )
    run, summary = one_launch(
        f"model: builtin:stem\nlauncher: docker\nimage: {image}", layers=False
    )
    assert (
        summary.environments[0].error is None
        and "`entry` was skipped" in summary.environments[0].notes[0]
    )
    assert run.fingerprint("stem", "default").facts["env.OMP_WRAPPED"] == "1"
    assert not any(b"APPLICATION" in data for data in everything_in(run.folder))


@pytest.mark.slow
def test_why_names_a_limit_of_a_docker_run_line(matrix, runtime_image):
    line = f"docker run --rm -e TOKEN={SECRETS[0]} --shm-size 1g --cpus 0.3 {runtime_image}"
    done = matrix(
        "why",
        sys.executable,
        line,
        "--model",
        "builtin:stem",
        "--set",
        "threads=1",
        "--set",
        "tolerance=20%",
        "--json",
    )
    found = json.loads(done.stdout)
    assert [cause["fixes"] for cause in found["causes"]] == [
        ["Remove --cpus from the docker run line"]
    ]
    assert found["comparisons"][0]["verdict"] == "slower"
    assert not any(SECRETS[0].encode() in data for data in everything_in(matrix.folder / "runs"))
