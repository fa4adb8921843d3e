"""Compose finds its own files, and a fix names the one that it really read."""

import pytest

from matrix.errors import MatrixError
from matrix.investigate.setting_origins import SettingOrigins
from matrix.investigate.why_arguments import parse_why_argument

pytestmark = pytest.mark.usefixtures("compose")
BASE = "services:\n  app:\n    image: x\n    cpus: 1\n"


def with_cpus(count):
    return f"services:\n  app:\n    cpus: {count}\n"


LISTED = {"compose.yaml": BASE, "compose.override.yaml": with_cpus(2), "prod.yaml": with_cpus(3)}


@pytest.mark.parametrize(
    ("reference", "files", "cpus", "place"),
    [
        ("compose.yaml", {"compose.yaml": BASE, "docker-compose.override.yml": with_cpus(2)}, 2, "docker-compose.override.yml:3"),
        (".", {"docker-compose.yml": BASE, "compose.override.yaml": with_cpus(3), "compose.override.yml": with_cpus(2)}, 2, "compose.override.yml:3"),
        ("inner", {"inner/x": "", "compose.yml": BASE}, 1, "compose.yml:4"),
        ("./:app", {**LISTED, ".env": "STAGE=prod\r\nCOMPOSE_FILE=compose.yaml:${STAGE}.yaml\r\n"}, 3, "prod.yaml:3"),
        ("compose.yaml", {**LISTED, ".env": "COMPOSE_PATH_SEPARATOR=;\nCOMPOSE_FILE=compose.yaml;prod.yaml"}, 3, "prod.yaml:3"),
        ("compose.yaml", {**LISTED, "other.yaml": BASE.replace("1", "4"), ".env": "COMPOSE_FILE=other.yaml"}, 1, "compose.yaml:4"),
        ("docker-compose.yml", {**LISTED, "docker-compose.yml": BASE}, 1, "docker-compose.yml:4"),
        ("[compose.yaml, prod.yaml]", LISTED, 3, "prod.yaml:3"),
    ],
)  # fmt: skip
def test_the_files_that_compose_would_read(load, reference, files, cpus, place):
    [environment] = load(f"compose: {reference}", files).environments
    assert environment.settings.cpus == cpus
    assert SettingOrigins(environment).fix("cpus", "8") == f"Set cpus to 8 in {place}"


def test_the_shells_own_list_counts(load, monkeypatch):
    monkeypatch.setenv("COMPOSE_FILE", "compose.yaml:prod.yaml")
    [environment] = load("compose: .", LISTED).environments
    assert SettingOrigins(environment).origin("cpus", "3") == "cpus=3, set in prod.yaml:3"


def test_why_takes_a_folder_whose_files_are_only_listed(tmp_path):
    (tmp_path / ".env").write_text("COMPOSE_FILE=deploy.yaml")
    (tmp_path / "deploy.yaml").write_text(BASE)
    assert parse_why_argument(str(tmp_path)).name == "app (deploy.yaml)"


def test_a_folder_without_a_project_is_refused(load):
    with pytest.raises(MatrixError, match="holds no compose file"):
        load("compose: .")


def reserving(device):
    return f"deploy: {{resources: {{reservations: {{devices: [{device}]}}}}}}"


@pytest.mark.parametrize(
    ("keys", "gpus", "driver", "capabilities"),
    [
        ("runtime: nvidia, environment: [NVIDIA_VISIBLE_DEVICES=1]", "device=1", None, ()),
        ("runtime: nvidia, environment: [NVIDIA_VISIBLE_DEVICES=none]", "none", None, ()),
        ("runtime: nvidia, environment: [NVIDIA_VISIBLE_DEVICES=all]", "all", None, ()),
        ("runtime: nvidia", "image", None, ()),
        ("gpus: all", "all", None, ()),
        ("gpus: [{driver: nvidia, count: 2}]", "2", "nvidia", ()),
        (reserving("{capabilities: [gpu]}"), "all", None, ()),
        (reserving("{count: '${NO_GPUS:-0}', capabilities: [gpu]}"), "none", None, ()),
        (reserving("{driver: nvidia, count: 1, capabilities: [gpu, video]}"), "1", "nvidia", ("video",)),
        (reserving("{driver: cdi, device_ids: [nvidia.com/gpu=1], capabilities: [gpu]}"), "device=nvidia.com/gpu=1", None, ()),
        ("devices: [nvidia.com/gpu=1]", "device=nvidia.com/gpu=1", None, ()),
    ],
)  # fmt: skip
def test_a_request_for_gpus_is_kept_as_it_is(settings, keys, gpus, driver, capabilities):
    found = settings("compose: c.yaml", {"c.yaml": f"services: {{a: {{image: x, {keys}}}}}"})
    assert (found.gpus, found.gpu_driver, found.gpu_capabilities) == (gpus, driver, capabilities)


def test_a_gpu_that_a_variable_chooses_is_changed_there(load):
    text = f"{BASE}    runtime: nvidia\n    environment:\n      NVIDIA_VISIBLE_DEVICES: 1\n"
    own = SettingOrigins(load("compose: c.yaml", {"c.yaml": text}).environments[0])
    assert own.origin("gpus", "[1]") == "NVIDIA_VISIBLE_DEVICES=1, set in c.yaml:7"
    assert own.fix("gpus", "[0]") == "Set NVIDIA_VISIBLE_DEVICES to 0 in c.yaml:7"
    assert own.fix("gpus", None) == "Set NVIDIA_VISIBLE_DEVICES to none in c.yaml:7"


def test_volumes_and_variables_without_a_value(settings):
    volumes = "[{type: volume, source: v, target: /v, volume: {subpath: a/b}}, /app/.venv]"
    text = f"services: {{a: {{image: x, environment: [NOT_HERE], volumes: {volumes}}}}}\nvolumes: {{v: {{name: v}}}}"
    found = settings("compose: c.yaml", {"c.yaml": text})
    assert found.mounts == {"/v": "volume:v/a/b", "/app/.venv": "volume:"}
    assert found.unset == ("NOT_HERE",)


def test_a_second_run_in_one_process_reads_a_changed_file(tmp_path, monkeypatch):
    from matrix import api

    def report_the_limit(spec, *_, **__):
        raise LookupError(spec.environments[0].settings.cpus)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "run_spec", report_the_limit)
    for cpus in (1, 2):
        (tmp_path / "compose.yaml").write_text(BASE.replace("1", str(cpus)))
        with pytest.raises(LookupError, match=f"^{cpus}"):
            api.run({"model": "builtin:stem", "compose": "compose.yaml"})


def test_a_suggested_file_keeps_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/compose.yaml").write_text(BASE)
    with pytest.raises(MatrixError, match=r"Did you mean 'deploy.compose\.yaml'"):
        parse_why_argument("deploy/compose.yml")
