"""The services that a Compose service depends on become settings that can be stored and varied."""

import pytest

from matrix.investigate.candidate_causes import EnvironmentDifferences
from matrix.investigate.mixed_environments import MixedEnvironment, resolve_mixed_environment
from matrix.investigate.setting_origins import SettingOrigins
from matrix.provision.plan import resolve_environments
from matrix.report.masking import masker_for
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_setup import create_run, load_stored_spec, read_stored_spec_document
from matrix.spec.document import to_plain_data

COMPOSE = """\
services:
  web:
    image: my-app
    links: ["auth:login"]
    depends_on:
      migrate: {condition: service_completed_successfully}
  migrate:
    image: my-app
    command: python migrate.py --region lemuria
    depends_on: {db.main: {condition: service_healthy}}
  db.main:
    image: postgres:16
    cpus: 0.5
    environment: {POSTGRES_PASSWORD: postgres, TOKEN: s3cr3t-value, OWNER: somebody}
    healthcheck: {test: pg_isready -U postgres, retries: 30, interval: 10s}
    networks: {default: {aliases: [database]}}
    ports: ["15432:5432"]
    privileged: true
  auth: {image: redis, entrypoint: [], command: [redis-server, --requirepass, hunter2hunter2]}
  unrelated: {image: nginx}
"""
PROGRAM = "program: python -m app\n"


@pytest.fixture
def load_program(load):
    return lambda text, file=COMPOSE: load(PROGRAM + text, {"compose.yaml": file}, model=None)


def test_services_are_read_transitively_and_in_order(compose, load_program):
    [environment] = load_program("compose: compose.yaml:web").environments
    found = {service.name: service for service in environment.dependencies}
    assert [name for name in found if name != "auth"] == ["db_main", "migrate"]
    database = found["db_main"]
    assert database.hostnames == ("db_main", "db.main", "database")
    assert database.start.healthcheck == ("/bin/sh", "-c", "pg_isready -U postgres")
    assert (database.start.wait_until, database.start.timeout) == ("healthy", 300)
    assert (database.settings.cpus, database.start.ports) == (0.5, (5432,))
    assert found["migrate"].start.wait_until == "completed"
    assert (found["auth"].hostnames, found["auth"].start.entrypoint) == (("auth", "login"), ())
    notes = resolve_environments([environment])[0].notes
    assert "Measured without these parts of the service db.main: privileged." in notes
    fix = SettingOrigins(environment).fix("depends_on.db_main.cpus", None)
    assert fix == "Remove cpus of the service db_main from compose.yaml:13"


def test_a_model_or_a_null_gets_no_services(compose, load, load_program):
    for spec in (
        load("compose: compose.yaml:web", {"compose.yaml": COMPOSE}),
        load_program("compose: compose.yaml:web\ndepends_on: null"),
    ):
        [environment] = spec.environments
        assert not environment.dependencies and not environment.settings.depends_on


def test_services_are_stored_without_their_credentials(
    compose, load_program, tmp_path, monkeypatch
):
    spec = load_program("compose: compose.yaml:web")
    run = create_run(tmp_path / "run", spec, [])
    stored = "".join(path.read_text() for path in run.folder.iterdir() if path.is_file())
    assert "s3cr3t" not in stored and "hunter2" not in stored and "PASSWORD: postgres" not in stored
    shared = str(masker_for(run).mask_spec(to_plain_data(read_stored_spec_document(run))))
    assert "somebody" not in shared and "lemuria" not in shared
    monkeypatch.setenv("TOKEN", "exported")
    before, after = (
        next(service for service in each.environments[0].dependencies if service.name == "db_main")
        for each in (spec, load_stored_spec(run))
    )
    assert (after.start, after.settings.image) == (before.start, "postgres:16")
    assert after.settings.variables == {"TOKEN": "exported", "OWNER": "somebody"}


@pytest.mark.parametrize(
    ("change", "candidate"),
    [("depends_on: null", "depends_on"), ("depends_on.db_main.cpus: 2", "depends_on.db_main.cpus")],
)
def test_explain_moves_the_services_between_environments(compose, load_program, change, candidate):
    pair = load_program(f"compose: compose.yaml:web\nenvironments: {{a: {{{change}}}, b: {{}}}}").environments  # fmt: skip
    empty = EnvironmentFingerprint(workload="app", environment="a", facts={})
    candidates = EnvironmentDifferences(tuple(pair), (empty, empty)).candidates
    assert list(candidates) == [candidate]
    mixed = resolve_mixed_environment(MixedEnvironment(0, frozenset(candidates)), pair, candidates)
    assert sorted(mixed.dependencies, key=str) == sorted(pair[1].dependencies, key=str)


@pytest.mark.parametrize(
    ("services", "message"),
    [
        (
            "{a: {image: x, ports: 80}, b: {image: x, ports: [80]}}",
            "a and the service b both use port 80",
        ),
        ("{a: {image: x, after: b}, b: {image: x, after: a}}", "wait for each other"),
        ("{a: {image: x, after: b}}", "b, which is not listed"),
        ("{a: {image: x, cpu: 1}}", "Did you mean 'cpus'?"),
        ("{a: {image: x, cpus: many}}", "spec.yaml:2: cpus: must be a valid number"),
        ("{a: {image: x, mounts: {/s: /var/run/docker.sock}}}", "control of its host"),
        ("{a: {cpus: 1}}", "either `image` or `dockerfile`"),
        ("{a: redis}", "either `image` or `dockerfile`"),
        ("[a]", "must be a mapping"),
        (str({f"s{number}": {"image": "x"} for number in range(21)}), "limit of 20"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_services_are_refused(refusal, services, message):
    assert message in refusal(f"{PROGRAM}depends_on: {services}", model=None)


def test_a_service_cannot_have_the_port_of_the_server(compose, refusal):
    file = COMPOSE.replace("    links:", '    ports: ["80:5432"]\n    links:')
    spec = "compose: compose.yaml:web\nserver: {requests: curl localhost}"
    message = refusal(spec, {"compose.yaml": file}, model=None)
    assert "the server and the service db_main both use port 5432" in message
