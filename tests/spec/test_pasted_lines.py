"""A `docker run` line means the same however it was pasted, or is refused with the real reason."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrix.errors import MatrixError
from matrix.investigate.why_arguments import parse_why_argument
from matrix.spec.deployments import read_deployment

FLAGS = '--cpus 2 -e "A=x y" -v ./data:/data:ro'
RUN = f"docker run --rm {FLAGS} my/app:1"
MEANT = {"launcher": "docker", "env.A": "x y", "mounts./data": "./data", "image": "my/app:1", "cpus": "2"}  # fmt: skip
PASTED = [
    *(f"{prompt}{RUN}" for prompt in ("$ ", "# ", "% ", "> ", "❯ ", "!", "➜  app git:(main) ✗ ", "bash-5.2$ ")),  # noqa: RUF001
    *(f"{prompt}{RUN}" for prompt in ("me@box:~/app$ ", "(venv) [me@box app]$ ", "root@3fa9:/# ", "me@mac app % ")),
    *(f"{prompt}{RUN}" for prompt in ("PS C:\\Users\\me> ", "(base) PS /home/me> ", "C:\\app>")),
    *(f"{prefix} {RUN}" for prefix in ("sudo -E", "sudo -H -u deploy", "env X=1", "X=1 Y='a b'", "time sudo", "winpty", "wsl --", "timeout 60", "&")),
    *(f"{program} {FLAGS} my/app:1" for program in ("podman run", "/usr/bin/docker container run", "docker.exe create", "nerdctl run", "docker --log-level debug run", "")),
    *(f"{RUN} {end}" for end in ("| tee log", "2>&1 | grep -v x", "> out.txt 2>err", "&>/dev/null &", "; echo done", "&& echo ok", "# --cpus 9", "*> log", "<in.txt", "\\")),
    f"```bash\r\n$ {RUN}\r\nIt's the output\r\n```\r\n",
    f"`{RUN}`",
    f"# start it\n{RUN}",
    f"\ufeff{RUN.replace(' --', chr(0xA0) + '--')}",
    f"2025-03-04T10:00:00Z {RUN}",
    f"cat x | docker run -i {FLAGS} my/app:1",
    f"xhost +local: && docker build -t my/app:1 . && {RUN}",
    'N=2; export A="x y"\ndocker run --cpus $N -e A -v $PWD/data:/data:ro my/app:1',
    "env A='x y' docker run --cpus 2 -e A -v ./data:/data:ro my/app:1",
    "cd data && docker run --cpus 2 -e 'A=x y' -v $(pwd):/data:ro my/app:1",
    'docker run --cpus 2 \\\n> -e "A=x y" \\ \n  # the data\n> -v ./data:/data:ro \\\n> my/app:1',
    'docker run --cpus 2 \\ -e "A=x y" \\ -v ./data:/data:ro \\ my/app:1',
    'docker run --cpus 2\n  -e "A=x y"\n  -v ./data:/data:ro\n  my/app:1',
    'PS C:\\a> docker run --cpus 2 `\r\n>> -e "A=x y" `\r\n>> -v ${PWD}\\data:/data:ro `\r\n>> my/app:1',
    '$env:A = "x y"; $n = 2; docker run --cpus $n -e A -v "$($pwd.Path)\\data:/data:ro" my/app:1',
    'docker run --cpus 2 ` -e "A=x y" ` -v .\\data:/data:ro ` my/app:1',
    'docker run --cpus 2 -e "A=x y" -v ${pwd}/data:/data:ro my/app:1',
    'set N=2\r\ndocker run --cpus %n% ^\r\nMore? -e "A=x y" ^\r\nMore? -v "%CD%\\data":/data:ro ^\r\n my/app:1',
    "docker run –rm —cpus 2 –it –e “A=x y” -v ‘./data:/data:ro’ my/app:1",  # noqa: RUF001
]  # fmt: skip


@pytest.fixture
def read(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    return lambda line: read_deployment("docker_run", line, tmp_path)


@pytest.mark.parametrize("line", PASTED)
def test_every_form_gives_the_same_settings(read, line):
    assert read(line).flat_settings == MEANT
    if not line.startswith(" --"):
        assert parse_why_argument(line).settings == {"docker_run": line}


@pytest.mark.parametrize(
    "value",
    ["'\"device=0,1\"'", '"\\"device=0,1\\""', '\\"device=0,1\\"', "‘“device=0,1”’"],  # noqa: RUF001
)
def test_a_list_of_gpus_keeps_its_inner_quotes(read, value):
    assert read(f"docker run --gpus {value} app").flat_settings["gpus"] == ["0", "1"]


def test_sudo_passes_on_only_what_it_is_told_to(read, monkeypatch):
    monkeypatch.setenv("THREADS", "2")
    for prefix in ("", "sudo -E", "sudo --preserve-env=A,THREADS", "sudo THREADS=2"):
        assert read(f"{prefix} docker run -e THREADS app").flat_settings["env.THREADS"] == "2"
    for prefix in ("sudo", "env -i", "env -u THREADS"):
        found = read(f"{prefix} docker run -e THREADS app")
        assert "env.THREADS" not in found.flat_settings and "$THREADS" in found.notes[0]


def test_a_command_matters_only_in_a_flag_that_is_taken_over(read):
    line = "docker run --device /dev/dri --group-add=$(stat -c %g /dev/dri/renderD128) --name a-`date +%s` app $(ls)"
    found = read(line)
    assert found.flat_settings["devices"] == ["/dev/dri"]
    assert found.notes == ["Measured without these parts of the docker run line: --group-add."]


def test_nvidia_docker_passes_every_gpu(read):
    assert read(f"nvidia-docker run {FLAGS} my/app:1").flat_settings == {**MEANT, "gpus": "all"}


def test_a_setting_that_holds_a_line_is_still_a_setting():
    assert parse_why_argument("docker_run='docker run app'").is_change


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("docker run --cpus $(nproc) app", "--cpus holds a command"),
        ("docker run -e A=`cat x` app", "-e A holds a command"),
        ("docker run app:${TAG%-dev}", "the image, or a word before it, holds"),
        ("docker run app:$NO_TAG", "reads $NO_TAG, not set here"),
        ("docker run app:${NO_TAG:?say which}", "$NO_TAG is not set"),
        ("docker run --rm <your image>", "<your image> is a placeholder"),
        ("docker run --gpus device=0,1 app", "several ids need both quotes"),
        ("docker run -v Q:\\models:/models app", "Q:\\models is a path on Windows"),
        ("docker run --mount src=v,dst=/v,volume-subpath=../w app", "leads out of the volume"),
        ("ssh box docker run app", "'ssh' stands before `docker run`"),
        ("sudo docker compose run app", "Name the Compose file under `compose`"),
        ("docker-compose up", "Name the Compose file under `compose`"),
        ("docker exec -it app bash", "Name the container under `container`"),
        ("singularity run --nv app.sif", "not a `docker run` line"),
        ("sudo dockr run app", "not a `docker run` line"),
        ("docker run -d db && docker run app", "several `docker run` commands"),
        ("docker run -e “A=1 app", "never closed"),
    ],
)
def test_a_refusal_has_the_real_reason(read, line, said):
    with pytest.raises(MatrixError) as error:
        read(line)
    assert said in str(error.value)


PIECES = [*"\"'`\\^$%{}()<>|&;#~=:,-\n “”", "$(", "${", " -e ", " -v ", " --gpus ", " --mount ", " --device ", " -m ", " --cpus ", "A", "1", "/a", "cd ", "\0"]  # fmt: skip


@settings(max_examples=300)
@given(st.sampled_from(["", "docker run "]), st.lists(st.sampled_from(PIECES), max_size=14))
def test_damage_is_an_error_and_never_a_crash(tmp_path_factory, start, pieces):
    with contextlib.suppress(MatrixError):
        read_deployment(
            "docker_run", f"{start}{''.join(pieces)} app", tmp_path_factory.getbasetemp()
        )
