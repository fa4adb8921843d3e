"""Services start as fresh copies beside the work, and the user's own services stay untouched."""

import json
import socket
import time
import urllib.request
import uuid

import pytest

from matrix.machine.daemon import same_lock_filter

# Counts its requests in a volume, and writes to its bind mount too.
COUNTER = """
import http.server, pathlib, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        file = pathlib.Path("/data/count")
        count = len(file.read_text()) if file.exists() else 0
        if self.path == "/add":
            file.write_text("x" * (count + 1))
            pathlib.Path("/code/written").touch()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(count).encode())
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
COMPOSE = """
name: {project}
services:
  app:
    image: {image}
    volumes: [models:/models]
    depends_on:
      download: {{condition: service_completed_successfully}}
  download:
    image: {image}
    command: [sh, -c, "python3 /code/get.py counter / >/models/count"]
    volumes: [models:/models, ./code:/code]
    depends_on: {{counter: {{condition: service_healthy}}}}
  counter:
    image: {image}
    command: [sh, -c, "sleep 1; exec python3 /code/counter.py {port}"]
    healthcheck: {{test: [CMD, python3, /code/get.py, localhost, /]}}
    networks: {{default: {{aliases: [tally]}}}}
    volumes: [data:/data, ./code:/code]
    ports: ["127.0.0.1:{port}:{port}"]
volumes: {{data: {{}}, models: {{}}}}
"""
GET = "import sys, urllib.request as r\nprint(r.urlopen('http://%s:PORT%s' % tuple(sys.argv[1:])).read().decode())"
TIMED = "time: 'took (\\d+)'"


@pytest.fixture
def nothing_remains(docker, leftovers):
    return lambda: not (leftovers() or docker.api.volumes(same_lock_filter())["Volumes"])


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def project(matrix, base, compose, port):
    name = f"project-{uuid.uuid4().hex[:8]}"
    matrix.write("code/counter.py", COUNTER)
    matrix.write("code/get.py", GET.replace("PORT", str(port)))
    matrix.write("compose.yaml", COMPOSE.format(project=name, image=base, port=port))
    return name


@pytest.mark.slow
def test_the_users_running_service_is_not_touched(matrix, docker, base, project, port, one_launch, nothing_remains):  # fmt: skip
    volume = docker.volumes.create(f"{project}_data")
    own = docker.containers.run(
        base,
        [
            "sh",
            "-c",
            'printf xxxxx >/data/count; mkdir /code; exec python3 -c "$0" $1',
            COUNTER,
            str(port),
        ],
        name=f"{project}-counter-1",
        labels={"com.docker.compose.project": project, "com.docker.compose.service": "counter"},
        volumes=[f"{volume.name}:/data"],
        # The test's daemon may have no bridge network to publish a port from.
        network_mode="host",
        detach=True,
    )
    try:
        # The command reports a time only if it finds a fresh counter, and the file that `download` wrote.
        get = (matrix.folder / "code/get.py").read_text()
        matrix.write(
            "work.sh",
            f'test -e /tmp/seen || test "$(cat /models/count)$(python3 -c "{get}" tally /add)" = 00'
            " && touch /tmp/seen && echo took 500",
        )
        spec = f"compose: compose.yaml:app\ncommand: {{run: sh work.sh, files: work.sh, {TIMED}}}"
        _, summary = one_launch(f"{spec}\nlauncher: docker", layers=False)
        assert summary.measurements[0].mean_ms == 500
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{port}/", timeout=10).read() == b"5"
        assert docker.containers.get(own.id).status == "running"
    finally:
        own.remove(force=True)
        volume.remove()
    assert not (matrix.folder / "code/written").exists()
    assert not docker.volumes.list(filters={"name": project})
    assert nothing_remains()


@pytest.mark.parametrize(
    ("services", "expected"),
    [
        (
            "{db: {image: IMAGE, env: {DB_PASSWORD: swordfish}, command: [sh, -c, 'echo bad $DB_PASSWORD; exit 3']}}",
            ["the service db stopped with code 3", "bad <hidden>"],
        ),
        pytest.param(
            "{db: {image: IMAGE, command: sleep 99, healthcheck: 'false', wait_until: healthy, timeout: 2s}}",
            ["the service db did not pass its health check in 2 s"],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "{a: &a {image: IMAGE, command: python3 -m http.server 7000}, b: *a}",
            ["the service b stopped", "Its port is taken"],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "{db: {image: IMAGE, command: [sh, -c, 'sleep 2; echo gone; exit 4']}}",
            ["the service db stopped with code 4", "gone"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["crash", "unhealthy", "same port", "late crash"],
)  # fmt: skip
def test_a_service_that_does_not_start_shows_its_log(matrix, base, nothing_remains, services, expected):  # fmt: skip
    matrix.write("spec.yaml", f"image: IMAGE\ncommand: sleep 1\ndepends_on: {services}".replace("IMAGE", base))  # fmt: skip
    result = matrix("run", "spec.yaml", code=3)
    said = " ".join((result.stdout + result.stderr).split())
    assert [part for part in expected if part not in said] == []
    assert "swordfish" not in said and nothing_remains()


@pytest.mark.slow
def test_services_are_removed_after_a_kill(matrix, project, leftovers, nothing_remains):
    matrix.write("spec.yaml", "compose: compose.yaml:app\ncommand: sleep 1")
    process, deadline = matrix.start("run", "spec.yaml"), time.monotonic() + 120
    while len(leftovers()) < 3:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    process.kill()
    process.communicate()
    while not nothing_remains():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.mark.slow
def test_redis_is_built_and_started_by_its_own_command(
    matrix, base, bare_base, compose, one_launch
):
    matrix.write(
        "redis/Dockerfile",
        f"FROM {bare_base}\nRUN apt-get update && apt-get install -y --no-install-recommends redis-server\n"
        'USER redis\nWORKDIR /var/lib/redis\nHEALTHCHECK CMD redis-cli ping\nCMD ["redis-server"]\n',
    )
    services = {
        "app": {"image": base, "depends_on": {"cache": {"condition": "service_healthy"}}},
        "cache": {"build": "redis", "volumes": ["/var/lib/redis"]},
    }
    matrix.write("compose.yaml", json.dumps({"services": services}))
    matrix.write(
        "work.py",
        "import socket\nredis = socket.create_connection(('cache', 6379))\n"
        "redis.sendall(b'STRLEN absent\\r\\n')\nprint('took', 700 + int(redis.recv(9)[1:]))",
    )
    work = f"command: {{run: python3 work.py, files: work.py, {TIMED}}}"
    _, summary = one_launch(f"compose: compose.yaml:app\n{work}", layers=False)
    assert summary.measurements[0].mean_ms == 700
