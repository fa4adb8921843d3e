"""What must work on every kind of daemon. Each function runs the real command."""

import json
from pathlib import Path

import pytest

from tests.systems import private_index
from tests.systems.daemons import DEFAULT_BASE, daemon_at

QUICKSTART = (Path(__file__).parents[2] / "examples/quickstart.yaml").read_text()
STAGES = f"""
FROM {DEFAULT_BASE} AS untouched
FROM {DEFAULT_BASE} AS first
RUN echo 10 >/ms
FROM {DEFAULT_BASE}
COPY --from=first /ms /ms
"""
PRINTED_TIMES = """
dockerfile: Dockerfile
interpreter: python3
command: {run: 'echo $(($(cat /ms) * $TIMES))', time: '(\\d+)'}
matrix: {env.TIMES: [1, 2]}
"""


def with_own_cache(matrix, variables):
    return {**variables, "MATRIX_CACHE": str(matrix.folder / "cache")}


def quickstart_finds_its_regression(matrix, variables):
    summary = matrix.run(QUICKSTART, env=with_own_cache(matrix, variables))
    assert [item["settings"]["launcher"] for item in summary["environments"]] == ["docker"] * 2
    [found] = summary["comparisons"]
    assert (found["verdict"], found["layers"][0]["name"]) == ("slower", "norm1")


def own_dockerfile_gets_a_verdict(matrix, variables):
    matrix.write("Dockerfile", STAGES)
    [found] = matrix.run(PRINTED_TIMES, env=with_own_cache(matrix, variables))["comparisons"]
    assert (found["verdict"], found["ratio"]) == ("slower", pytest.approx(2))


def a_command_runs_on_a_python_that_is_carried_in(matrix, variables):
    spec = f"{{image: '{DEFAULT_BASE}', command: test -x /portable/bin/python3, metric: first}}"
    [item] = matrix.run(spec, env=with_own_cache(matrix, variables))["environments"]
    assert item["status"] == "ok"


def a_failed_build_is_named(matrix, variables):
    matrix.write("broken/Dockerfile", f"{STAGES}RUN echo >/made\nRUN exit 7\n")
    matrix.write("broken.yaml", "{dockerfile: broken, command: 'true'}")
    assert "7" in matrix("build", "broken.yaml", env=variables, code=3).stdout


def a_dead_container_is_named(matrix, variables):
    spec = f"{{image: '{DEFAULT_BASE}', interpreter: [sh, -c, 'exit 9'], command: 'true'}}"
    summary = matrix.run(spec, env=with_own_cache(matrix, variables), code=3)
    assert "stopped with code 9" in summary["environments"][0]["error"]


def a_limit_holds_or_is_refused(matrix, variables):
    """A daemon that cannot set a limit must not give a verdict as though it had."""
    limits = {"cpus: 0.5": ("cgroup.cpus", "0.5"), "memory: 200m": ("cgroup.memory", "200m")}
    for number, (limit, (fact, value)) in enumerate(
        {**limits, "cpuset: '0'": ("affinity", "0")}.items()
    ):
        spec = f"image: '{DEFAULT_BASE}'\ninterpreter: python3\ncommand: 'true'\nmetric: first\n{limit}"
        out = matrix.folder / f"limit-{number}"
        [item] = matrix.run(spec, "--out", out, env=variables, code=(0, 3))["environments"]
        if item["error"]:
            assert "limit" in item["error"] and "matrix doctor" in item["error"]
        else:
            [fingerprint] = out.glob("environments/*/fingerprint*.json")
            assert f'"{fact}": "{value}"' in fingerprint.read_text()


def built_from_a_private_index(matrix, variables, listening_at="127.0.0.1", code=0):
    """The image, or why there is none."""
    with private_index.serving(listening_at) as (port, package):
        index = f"http://{private_index.LOGIN}@127.0.0.1:{port}"
        matrix.write("index.yaml", f"launcher: docker\ncommand: 'true'\npackages: [{package}]")
        env = {**variables, "PIP_EXTRA_INDEX_URL": index}
        done = matrix("build", "index.yaml", "--json", env=env, code=code)
    assert not private_index.has_password((done.stdout + done.stderr).encode())
    [built] = json.loads(done.stdout)["environments"]
    return built["image"] or built["error"]


def an_index_password_stays_out_of_the_image(matrix, variables):
    image, api = built_from_a_private_index(matrix, variables), daemon_at(variables).api
    assert not private_index.in_history(api, image) and not private_index.in_layers(api, image)


def an_index_out_of_reach_is_named(matrix, variables):
    assert "on this machine's loopback" in built_from_a_private_index(matrix, variables, code=3)


def clean_leaves_only_the_base(matrix, variables):
    api = daemon_at(variables).api
    assert len(api.images(all=True)) > 1
    assert matrix.json("clean", env=with_own_cache(matrix, variables))["kept"] == []
    assert [image["Id"] for image in api.images(all=True)] == [
        api.inspect_image(DEFAULT_BASE)["Id"]
    ]
    assert not api.containers(all=True)
    assert not api.volumes()["Volumes"]


def everything(matrix, variables, reaches_loopback=True):
    quickstart_finds_its_regression(matrix, variables)
    if reaches_loopback:
        an_index_password_stays_out_of_the_image(matrix, variables)
    else:
        an_index_out_of_reach_is_named(matrix, variables)
    own_dockerfile_gets_a_verdict(matrix, variables)
    a_command_runs_on_a_python_that_is_carried_in(matrix, variables)
    a_failed_build_is_named(matrix, variables)
    a_dead_container_is_named(matrix, variables)
    clean_leaves_only_the_base(matrix, variables)
