"""A fix names the line that really gives a setting its value."""

import pytest

from matrix.investigate.setting_origins import SettingOrigins


@pytest.fixture
def own(load):
    return lambda spec, files: SettingOrigins(load(spec, files).environments[0])


STAGES = (
    "ARG B=one\nFROM x AS One\nENV N=1\nFROM x AS two\nENV N=2\nFROM ${B} AS end\nFROM x\nENV N=3\n"
)


@pytest.mark.parametrize(
    ("text", "options", "line"),
    [
        ("FROM x\nENV N=1\nRUN N=4 make\nARG N=5\nLABEL N=6\n# ENV N=7", "", 2),
        ("FROM x\nENV N=1\nENV N=2", "", 3),
        ("FROM x\nENV A=1 \\\n# N=3\n\n  N=2 \\\n  B='x N=4' NN=1 n=1", "", 5),
        ("FROM x\nENV N 1\nENV OTHER a N=2", "", 2),
        ("\ufefffrom x\r\n  env A=1 \\\r\n N=1\r\nrun N=2 make\r\n", "", 3),
        ("FROM x\nENV N=1\nRUN cat <<A <<-'B'\nENV N=2\nA\nENV N=3\n\tB\n", "", 2),
        ("FROM x\nENV N=1\nCOPY <<EOF /x\n EOF\nFROM y\nENV N=2\nEOF\n", "", 2),
        ("FROM x\nRUN echo 'a <<b' $((1<<n)) $((1 << n))\nENV A=<<b\nENV N=1", "", 4),
        ("# syntax=x\n# escape=`\nFROM x\nENV A=C:\\ `\n N=1\nRUN dir C:\\", "", 5),
        ("FROM x\nENV A it's\nENV N=1", "", 3),
        ("FROM x AS a\nENV N=1\nONBUILD ENV N=2\nFROM a", "", 3),
        ("FROM x\nENV N=1\nONBUILD ENV N=2", "", 2),
        (STAGES, "", 8),
        (STAGES, ", target: two", 5),
        (STAGES, ", target: end", 3),
        (STAGES, ", target: end, args: {B: two}", 5),
        ("FROM x AS a\nENV N=1\nFROM y\nCOPY --from=a /a /a\nARG N=1\nRUN N=1 make", "", None),
    ],
)
def test_the_env_that_the_built_stage_gets(own, text, options, line):
    fix = own(f"dockerfile: {{path: Dockerfile{options}}}", {"Dockerfile": text}).fix("env.N", "9")
    assert fix == (f"Set ENV N=9 in Dockerfile:{line}" if line else "Add `ENV N=9` to Dockerfile")


def test_to_unset_a_variable_every_env_for_it_must_go(own):
    found = own("dockerfile: .", {"Dockerfile": "FROM x AS a\nENV N=1\nFROM a\nENV N=2"})
    assert found.fix("env.N", None) == "Remove ENV N from Dockerfile:4 and Dockerfile:2"


LISTS = {
    "requirements.txt": "# pillow\npillow==10.0.0\npillow-heif\n--find-links ./pillow\n",
    "req/prod.txt": "--extra-index-url https://${ONLY_IN_THE_IMAGE}@example.org\n-r base.txt\n",
    "req/base.txt": "numpy\n\nPillow==10.1.0 \\\n  --hash=md5:0123456789abcdef0123456789abcdef\npillow>=9\n",
    "bare.txt": "pillow\n",
    "marked.txt": "pillow==9.0.0; python_version<'3.9'\npillow==10.0.0; python_version>='3.9'\n",
    "pyproject.toml": '[project]\nname = "a"\ndependencies = [\n"pillow==10.0.0",\n]\n',
    "env.yml": "name: pillow\ndependencies:\n- pillow=10.0.0\n",
}
BUILDER = "RUN pip install pillow==1.0\nFROM y\n"


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("RUN pip install \\\n a \\\n 'Pillow==1.0' \\\n pillow-heif\nCOPY pillow /pillow", "Dockerfile:4"),
        ("ARG V=1.0\nRUN python3 -m pip install a \\\n pillow==$V\nRUN echo pillow", "Dockerfile:4"),
        ("RUN <<EOF\nset -e\nuv pip install pillow==1.0\nEOF", "Dockerfile:4"),
        ('RUN ["pip", "install", "pillow==1.0"]', "Dockerfile:2"),
        ("RUN pip install pillow==1.0\nRUN pip install pillow 'pillow>=0.5'", "Dockerfile:2"),
        ("RUN pip install pillow==1.0\nRUN pip install -U pillow", "Dockerfile:3"),
        ("RUN pip install pillow==1.0\nRUN pip install 'pillow>2'", "Dockerfile:3"),
        ("RUN pip install pillow==1.0\nRUN pip install -r /made-in-the-image.txt", "Dockerfile"),
        ("RUN if [ -f a ]; then pip install pillow==1.0; fi", "Dockerfile"),
        ("RUN pip install pillow==1.0\nCOPY . .\nRUN pip install -r requirements.txt", "requirements.txt:2"),
        ("COPY requirements.txt /tmp\nRUN cd /tmp && pip install -r requirements.txt", "requirements.txt:2"),
        ("COPY req/base.txt /requirements.txt\nRUN pip install -r requirements.txt", "req/base.txt:3"),
        ("WORKDIR /app\nCOPY req ./r\nRUN pip install -r r/prod.txt", "req/base.txt:3"),
        ("COPY *.txt /\nRUN pip install -r bare.txt -c requirements.txt", "requirements.txt:2"),
        ("RUN --mount=type=bind,source=bare.txt,target=/r.txt pip install -r /r.txt", "bare.txt:1"),
        ("COPY . .\nRUN pip install -r marked.txt", "marked.txt"),
        ("WORKDIR /app\nCOPY . .\nRUN pip install -e .", "pyproject.toml:4"),
        ("COPY . .\nRUN uv sync", "pyproject.toml:4"),
        ("COPY . .\nRUN conda env create -f env.yml", "env.yml:3"),
        (BUILDER + "COPY --from=0 /opt/venv /opt/venv", "Dockerfile:2"),
        (BUILDER + "COPY --from=0 /model.onnx /", None),
        ("COPY requirements.txt /\nRUN pip install --no-binary pillow a # pillow", None),
        ("RUN pip install pillow\nRUN pip uninstall -y pillow\nRUN apt-get install pillow", None),
    ],
)  # fmt: skip
def test_the_requirement_that_an_image_installs(own, text, place):
    found = own("dockerfile: .", {**LISTS, "Dockerfile": f"FROM x\n{text}\n"})
    assert found.origin("packages.pillow", "1") == "pillow 1" + (f", from {place}" if place else "")


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("r.txt", "# pillow\npillow>=9, <11\npillow-heif\n", "r.txt:2"),
        ("r.txt", "pillow==10.0.0\npillow>=9\n", "r.txt"),
        ("r.txt", LISTS["marked.txt"], "r.txt"),
        ("pyproject.toml", LISTS["pyproject.toml"], "pyproject.toml:4"),
        ("pyproject.toml", '# "pillow==10.0.0"\n' + LISTS["pyproject.toml"], "pyproject.toml"),
    ],
)
def test_the_requirement_in_a_file_of_packages(own, name, text, place):
    fix = own(f"packages: {name}", {name: text}).fix("packages.pillow", "11.0.0")
    assert fix == f"Install pillow==11.0.0 in {place}"


SERVICES = {
    "compose.yaml": """\
x-variables: &variables
  MERGED: 1
  BEATEN: 1
x-usual: &usual
  cpuset: "0"
  shm_size: 1g
services:
  app:
    <<: *usual
    extends: {file: base/common.yaml, service: common}
    shm_size: 2g
    env_file: [a.env, {path: b.env}, {path: absent.env, required: false}]
    environment:
      BEATEN: 2
      <<: *variables
      TWICE: 1
      INLINE: 1
    deploy:
      resources:
        limits: {memory: 1g, cpus: 1}
        reservations: {memory: 64m}
    ulimits:
      nofile: 100
    tmpfs:
      - /scratch
    labels: {cpuset: a, MERGED: b}
  other:
    image: x
    cpuset: "1"
    env_file: other.env
    environment: [MERGED=5, FILED=5]
""",
    "compose.override.yaml": "services:\n  app:\n    environment:\n      - TWICE=2\n  other:\n    shm_size: 3g\n",
    "base/common.yaml": "services:\n  common:\n    image: x\n    user: me\n    env_file: c.env\n",
    "base/c.env": "BASE=1\n",
    "a.env": "FILED=1\nINLINE=2\n",
    "b.env": '\ufeff# FILED=0\r\nexport FILED=2\r\nTEXT="a\r\nFILED=3\r\n"\r\n',
    "other.env": "FILED=4\n",
}


def test_the_key_of_the_right_service(compose, own):
    found = own("compose: compose.yaml:app", SERVICES)
    places = {
        "env.MERGED": "compose.yaml:2",
        "env.BEATEN": "compose.yaml:14",
        "env.TWICE": "compose.override.yaml:4",
        "env.INLINE": "compose.yaml:17",
        "env.FILED": "b.env:2",
        "env.BASE": "base/c.env:1",
        "cpuset": "compose.yaml:5",
        "shm": "compose.yaml:11",
        "memory": "compose.yaml:20",
        "ulimits.nofile": "compose.yaml:23",
        "mounts./scratch": "compose.yaml:25",
        "user": "base/common.yaml:4",
    }
    assert {leaf: found.origin(leaf, "1").partition(", set in ")[2] for leaf in places} == places
    assert found.fix("env.INLINE", "3") == "Set INLINE to 3 in compose.yaml:17"
    assert found.fix("env.INLINE", None) == "Remove INLINE from compose.yaml:17 and a.env:2"


@pytest.mark.parametrize(
    ("override", "place"),
    [
        ("environment: !reset {}", "a.env:2"),
        ("environment: !override [INLINE=3]\n    env_file: !reset []", "compose.override.yaml:3"),
        ("environment: !reset {}\n    env_file: ${NOT_SET:-a}.env", "compose.yaml"),
    ],
)
def test_what_an_override_drops_or_leaves_open(compose, own, override, place):
    files = {**SERVICES, "compose.override.yaml": f"services:\n  app:\n    {override}\n"}
    assert own("compose: compose.yaml:app", files).fix("env.INLINE", None) == (
        f"Remove INLINE from {place}"
    )


def test_a_line_that_the_spec_overrides_is_not_named(compose, own):
    found = own("compose: compose.yaml:app\nenvironments: {a: {cpus: 2}}", SERVICES)
    assert (found.origin("cpus", "2"), found.fix("cpus", "1")) == ("cpus=2", None)


def test_a_docker_run_line_beats_its_env_files_and_the_last_file_the_first(own):
    files = {"a.env": "A=1\nB=1\n", "b.env": "\nA=2\nC=A\n"}
    found = own("docker_run: docker run -e B=2 --env-file a.env --env-file b.env app", files)
    assert found.fix("env.A", "3") == "Set A to 3 in b.env:2"
    assert found.fix("env.B", "3") == "Set B to 3 in the docker run line"
    assert found.fix("env.B", None) == "Remove B from the docker run line and a.env:2"
