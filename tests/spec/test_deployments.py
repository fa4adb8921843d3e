"""Deployments expand to the settings that they mean."""

import json

import pytest

from matrix.errors import MatrixError
from matrix.investigate.setting_origins import SettingOrigins
from matrix.provision.plan import resolve_environments
from matrix.spec.flat_settings import redact_tree

COMPOSE = """\
services:
  db: {image: postgres}
  ocr:
    build: {context: ., target: last, args: {CUDA: "12.4"}}
    env_file: app.env
    environment:
      - TZ=${ZONE:-UTC}
      - PRICE=5$$
      - NOT_ON_THIS_MACHINE
    cpu_shares: 512
    shm_size: 256mb
    cpuset: "0"
    ulimits: {nofile: {soft: 100, hard: 200}, memlock: -1}
    user: "1000"
    working_dir: /app
    volumes: [./data:/data:ro, ./out:/out, models:/models, /var/run/docker.sock:/var/run/docker.sock]
    ports: ["80:80"]
    privileged: true
    deploy:
      resources:
        limits:
          cpus: ${CPUS}
          memory: 256M
        reservations: {devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]}
volumes: {models: {name: shared-models}}
"""
FILES = {
    "compose.yaml": COMPOSE,
    "compose.override.yaml": "services:\n  ocr:\n    shm_size: 2g\n",
    ".env": "CPUS=0.5\n",
    "app.env": '# comment\r\nLEVEL="very loud"\r\nTZ=CET\r\n',
    "Dockerfile": "FROM x AS last\nENV A=1 \\\n    MALLOC_ARENA_MAX=1\nCOPY . /app\nRUN pip install -r /app/requirements.txt\n",
    "requirements.txt": "numpy\nONNXRuntime==1.21.0\n",
    "data/x": "x",
}


def only(spec):
    [environment] = spec.environments
    return environment


def test_a_compose_service_is_read_as_compose_would_start_it(compose, load, tmp_path):
    environment = only(load("compose: compose.yaml", FILES))
    settings = environment.settings
    assert settings.env == {"LEVEL": "very loud", "TZ": "UTC", "PRICE": "5$"}
    assert (settings.cpus, settings.memory, settings.shm, settings.cpuset) == (
        0.5,
        2**28,
        2**31,
        "0",
    )
    assert settings.ulimits == {"nofile": "100:200", "memlock": "-1"}
    assert (settings.user, settings.workdir, settings.gpus) == ("1000", "/app", "device=1")
    assert settings.mounts == {
        "/data": str(tmp_path / "data"),
        "/out": "tmpfs",
        "/models": "volume:shared-models",
    }
    assert (settings.dockerfile.target, settings.dockerfile.args) == ("last", {"CUDA": "12.4"})
    note = resolve_environments([environment])[0].notes[0]
    for part in (
        "ports",
        "privileged",
        "docker.sock",
        "lasting writes to /models",
        "other services",
    ):
        assert part in note


def test_fixes_name_the_line_of_the_users_own_file(compose, load):
    own = SettingOrigins(only(load("compose: compose.yaml:ocr", FILES)))
    assert [
        own.fix(*change)
        for change in [
            ("cpus", None),
            ("shm", "4g"),
            ("mounts./data", None),
            ("gpus", None),
            ("env.LEVEL", None),
            ("env.TZ", "CET"),
            ("env.MALLOC_ARENA_MAX", None),
            ("env.OMP_NUM_THREADS", "2"),
            ("packages.onnxruntime", "1.20.1"),
            ("packages.pillow", "11.0.0"),
        ]
    ] == [
        "Remove deploy.resources.limits.cpus from compose.yaml:22",
        "Set shm_size to 4g in compose.override.yaml:3",
        "Remove volumes /data from compose.yaml:16",
        "Remove gpus from compose.yaml:24",
        "Remove LEVEL from app.env:2",
        "Set TZ to CET in compose.yaml:7",
        "Remove ENV MALLOC_ARENA_MAX from Dockerfile:3",
        "Add `ENV OMP_NUM_THREADS=2` to Dockerfile",
        "Install onnxruntime==1.20.1 in requirements.txt:2",
        "Add `RUN pip install 'pillow==11.0.0'` to Dockerfile",
    ]


def test_a_setting_beside_a_deployment_beats_it(compose, load):
    spec = load("cpus: 2\ncompose: compose.yaml\nenvironments: {a: {}, b: {memory: null}}", FILES)
    assert [(e.settings.cpus, e.settings.memory) for e in spec.environments] == [
        (2, 2**28),
        (2, None),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("services: {a: {image: x}, b: {image: y}}", "Name one service, as in c.yaml:a"),
        ("services: {a: {image: x, mem_limt: 1g}}", "mem_limt"),
        ("services: {a: {image: '${TAG:?set the tag}'}}", "set the tag"),
        ("services: {a: {image: x, env_file: bad.env}}", "bad.env"),
        (
            "services: {a: {image: x, environment: {A: 'hunter2hunter2${'}}}",
            "services.a.environment.A",
        ),
    ],
)
def test_a_bad_compose_file_is_refused_without_its_values(compose, load, text, said):
    with pytest.raises(MatrixError) as error:
        load("compose: c.yaml", {"c.yaml": text, "bad.env": 'KEY="hunter2hunter2\n'})
    assert said in str(error.value) and "hunter2" not in str(error.value)


def docker_run(load, line, files=None):
    return only(load(f"docker_run: {json.dumps(line)}", files or {}))


@pytest.mark.parametrize(
    ("flags", "leaves"),
    [
        ("--rm -it --name x -d", {}),
        ("--cpus=1.5 -m 512m --shm-size 1gb", {"cpus": "1.5", "memory": "512m", "shm": "1gb"}),
        ("--cpu-quota 50000 --memory=1073741824", {"cpus": "0.5", "memory": "1g"}),
        (
            "-ite A=1 -eB=2 --env 'C=$x y' -e \"D=${NOWHERE:-d}\" -e NOWHERE",
            {"env.A": "1", "env.B": "2", "env.C": "$x y", "env.D": "d", "unset": ["NOWHERE"]},
        ),
        ("-e A=line --env-file a.env", {"env.A": "line", "env.B": '"quoted"'}),
        ("--gpus all", {"gpus": "all"}),
        ("--gpus 2", {"gpus": "2"}),
        ("--gpus '\"device=0,2\"'", {"gpus": ["0", "2"]}),
        (
            "\\\r\n  --ulimit stack=8:9 \\\n -u 1:2 -w /app",
            {"ulimits.stack": "8:9", "user": "1:2", "workdir": "/app"},
        ),
        (
            "-v $(pwd):/app -v cache:/c --tmpfs /t:size=1m",
            {"mounts./app": ".", "mounts./c": "volume:cache", "mounts./t": "tmpfs"},
        ),
        ("--mount type=bind,src=./a.env,dst=/e,readonly -v /:/host", {"mounts./e": "./a.env"}),
        (
            "--security-opt seccomp=unconfined --entrypoint ''",
            {"seccomp": "unconfined", "entrypoint": "false"},
        ),
    ],
)
def test_a_docker_run_line_gives_its_settings(load, flags, leaves):
    files = {"a.env": '\ufeffA=file\r\n\r\n# c\r\nB="quoted"\r\n'}
    found = dict(
        docker_run(load, f"sudo docker run {flags} my/app:1 serve --cpus 9", files).flat_settings
    )
    assert found == {"model": "builtin:stem", "launcher": "docker", "image": "my/app:1", **leaves}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("docker run --cpu 2 app", "Did you mean '--cpus'?"),
        ("docker run -e TOKEN=hunter2hunter2 --rm", "names no image"),
        ("docker run -e 'TOKEN=hunter2hunter2 app", "never closed"),
        ("docker run -e A=$(cat x) app", "matrix runs no shell"),
        ("docker run --cpus many app", "cpus: must be"),
        ("docker run --env-file absent app", "absent"),
    ],
)
def test_a_bad_line_is_refused_at_its_place(load, line, said):
    with pytest.raises(MatrixError) as error:
        docker_run(load, line)
    assert said in str(error.value) and "hunter2" not in str(error.value)
    assert ".yaml:" in str(error.value)


def test_credentials_are_hidden_by_name_and_by_look(load):
    line = "docker run -e DB_PASSWORD=pw -e STRIPE=sk_9fK2mQ7xLp0aZ4 -e DSN='host=db password=swordfish' -e URL=pg://u:letmein@db/x -e LANG=en_US.UTF-8 -e MALLOC_MMAP_THRESHOLD_=16384 app"
    shown = redact_tree(docker_run(load, line).flat_settings)
    assert [value for leaf, value in shown.items() if leaf.startswith("env.")] == [
        *["<hidden>"] * 4,
        *("en_US.UTF-8", "16384"),
    ]


def test_a_hidden_variable_of_a_kept_spec_comes_from_the_shell(load, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "from-the-shell")
    settings = only(load("env: {API_TOKEN: <hidden>, OTHER_TOKEN: <hidden>, A: 1}")).settings
    assert settings.variables == {"API_TOKEN": "from-the-shell", "A": "1"}


def test_deployments_as_an_axis_go_by_their_names(load):
    spec = load("matrix: {docker_run: [--cpus 1 -e A=1 old, -m 1g new]}")
    assert [environment.name for environment in spec.environments] == ["old", "new"]


def test_no_mount_reaches_the_daemon(load):
    with pytest.raises(MatrixError, match="control of its host"):
        load("mounts: {/x: /var/run}")
