"""A `docker run` line gives the container that bash and the real `docker create` make of it."""

import json
import os
import re
import shutil
import subprocess
import uuid

import pytest

from matrix.errors import EnvironmentFailure, MatrixError
from matrix.launch.connection import LaunchTarget
from matrix.launch.launchers.docker import ContainerConnection
from matrix.provision.builds.base import BuildResult
from matrix.spec.deployments import read_deployment
from matrix.spec.load import load_spec
from matrix.workload.work_files import WorkFilesBuilder

SHELL = {"SET": "a b", "EMPTY": "", "LIMITS": "--cpus 1 -m 64m", "OWN": "from the shell"}
# IMAGE and VOLUME stand for names. A line without IMAGE is only flags.
LINES = [
    "--rm -it --name VOLUME-c -p 8080:80 -h box --network none --privileged=false",
    "--cpus=1.5 -m 512M --shm-size 1gb --cpuset-cpus 0-1 -u 1:2 -w /app",
    "--cpus 2 --cpus 0 -m 1g -m 0 -u me -u '' --shm-size=0.5GiB",
    "--cpus 1/2 --memory='64 MB' --shm-size 1048576",
    "--cpu-period 50000 --cpu-quota=25000 -m0k -c 512",
    "--ulimit memlock=-1 --ulimit nofile=10:20 --ulimit core=0 --ulimit nofile=30:40",
    "-ite A=1 -eB=2 -e=C=3 --env=D= --env E=a=b -e OWN -e A=2 -- IMAGE -e F=1",
    "-e A=line -e B --env-file a.env -e PYTHON_ABSENT -e C -e C=1",
    r"""-e "A=$SET" -e 'B=$SET' -e C=\$SET -e "D=\"q\" \$ \x" -e E=a\ b -e F=a#b -e G=it\'s""",
    '-e A=${NO:-d} -e B=${EMPTY-d} -e "C=${SET:+y}" -e D=${NO:+y} -e "E=${SET:?x}" -e F=${NO:=n}$NO',
    '-e "A=${NO:-${SET}}" -e "B=${NO:-x y}" -e C=~/x -e "D=~" -e E=%Y%m%d -e F=a^b $LIMITS $NO',
    '-u $(id -u):`id -g` -v `pwd`/data:/a -v "$(pwd)":/b:ro -v ${PWD}/data/:/c/ -w /x # -m 1g',
    "--cpus 1 \\\n  -e A=1\\\n2 \\\n IMAGE python app.py >/dev/null 2>&1 </dev/null",
    "-v ./data:/devel:ro,z -v VOLUME:/v -v /fresh --tmpfs /t:size=1m -v ./a.env:/x/../e",
    "--mount Type=BIND,src=./data,dst=/a,readonly=false --mount 'type=bind,\"source=./a.env\",target=/b,ro'",
    "--mount source=VOLUME,destination=/v --mount type=tmpfs,dst=/t --mount dst=/fresh",
    "--device /dev/null --device /dev/zero:rw --device=/dev/full:/dev/full:rwm --device /dev/tty/",
    "--security-opt seccomp=profile.json --security-opt no-new-privileges",
    "--security-opt seccomp:unconfined --group-add=$(echo 44) --cap-add SYS_NICE",
    "--gpus all",
    "--gpus 0",
    "--gpus 2 -e NVIDIA_VISIBLE_DEVICES=3",
    "--gpus capabilities=compute",
    "--gpus device=1",
    "--gpus '\"device=0,GPU-3a\",driver=nvidia'",
    "--gpus 'all,\"capabilities=compute,utility,video\"'",
    "--gpus count=-1,capabilities=video",
    "--gpus device=0:1",
    "--device nvidia.com/gpu=0:1 --device nvidia.com/gpu=1",
    "--gpus all --device nvidia.com/gpu=0",
    "--gpus driver=cdi,device=vendor.example/npu=0",
]
REFUSED = [
    "--cpus 1 --cpu-quota 5000",
    "--cpu-quota half",
    "-m lots",
    "--gpus some",
    "--gpus all,count=1",
    "--gpus devices=0",
    "--gpus ''",
    "--device gpu0",
    "--ulimit nofile",
    "--mount type=bind,target=/a",
    "--mount source=x",
    "-v ./data:relative",
    "-w relative",
    "--env-file absent",
    "-e A=${NO:?needed}",
    "-e 'A=1",
    "--cpu 1",
    "-Z",
]


@pytest.fixture(scope="module")
def volume(docker, needs):
    said = subprocess.run("docker --version", shell=True, capture_output=True, text=True).stdout
    release = re.search(r"Docker version (\d+)", said)
    needs(release and int(release[1]) >= 25 and shutil.which("bash"), "bash and docker 25")
    made = docker.volumes.create(f"test-{uuid.uuid4().hex[:8]}")
    yield made.name
    made.remove(force=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/x").write_text("x")
    (tmp_path / "a.env").write_bytes(b'\xef\xbb\xbfA=file\r\n  B="quoted" \r\n# c\r\nOWN\nNO\n')
    (tmp_path / "profile.json").write_text('{"defaultAction": "SCMP_ACT_ALLOW"}')
    for name, value in SHELL.items():
        monkeypatch.setenv(name, value)
    return tmp_path


def whole(line, image, volume):
    written = line if "IMAGE" in line else line.replace(" #", " IMAGE sh #") + " IMAGE sh"
    return written.replace("IMAGE", image).replace("VOLUME", volume)


def created_by_docker(docker, line, folder):
    script = f"docker create --cidfile id {line}"
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        return None
    container = (folder / "id").read_text()
    return docker.api.inspect_container(container)


def environment_of(key, value, folder):
    (folder / "spec.yaml").write_text(json.dumps({"model": "builtin:stem", key: value}))
    return load_spec(folder / "spec.yaml", lambda *_: "docker").environments[0]


def created_by_matrix(docker, environment, monkeypatch):
    """The container is not started, so it may ask for devices that this machine lacks."""
    monkeypatch.setattr(ContainerConnection, "_start", lambda *_: None)
    built = BuildResult(("python3",), environment.settings.image)
    container = ContainerConnection(
        LaunchTarget(environment, built, WorkFilesBuilder(0).make(environment))
    )
    try:
        return docker.api.inspect_container(container._id)
    finally:
        container.close()


def requests_of(host):
    """A count of 0 asks for nothing, and `all` is the same as a count or as an id."""
    return sorted(
        (
            own["Driver"],
            own["DeviceIDs"] or (["all"] if own["Count"] < 0 else own["Count"]),
            [] if own["Driver"] == "cdi" else sorted(own["Capabilities"][0]),
        )
        for own in host["DeviceRequests"] or ()
        if own["Count"] or own["DeviceIDs"]
    )


def essentials(container, unset=()):
    """All that matrix takes over. Its own mounts and variables are left out."""
    config, host = container["Config"], container["HostConfig"]
    entries = [entry.partition("=") for entry in config["Env"] or ()]
    variables = {name: value if sign else None for name, sign, value in entries}
    hidden = ("MATRIX_SCRATCH", *unset, *(n for n, value in variables.items() if value is None))
    mounts = {
        own["Destination"]: (
            own["Type"],
            re.sub(r"[\da-f]{64}", "", own.get("Name") or own["Source"]).rstrip("/"),
        )
        for own in container["Mounts"]
    } | dict.fromkeys(host.get("Tmpfs") or (), ("tmpfs", ""))
    profiles = [own[8:] for own in host["SecurityOpt"] or () if own.startswith("seccomp")]
    return {
        "variables": {name: value for name, value in variables.items() if name not in hidden},
        "cpus": host["NanoCpus"] / 1e9 or host["CpuQuota"] / (host["CpuPeriod"] or 1e5),
        **{key: host[key] for key in ("Memory", "ShmSize", "CpusetCpus")},
        **{key: config[key] for key in ("Image", "User", "WorkingDir")},
        "ulimits": {own["Name"]: own for own in host["Ulimits"] or ()},
        "devices": sorted(
            os.path.normpath(own["PathInContainer"]) for own in host["Devices"] or ()
        ),
        "mounts": {to: own for to, own in mounts.items() if not to.startswith("/matrix")},
        "seccomp": [json.loads(own) if own[0] == "{" else own for own in profiles],
        "gpus": requests_of(host),
    }


@pytest.mark.parametrize("line", LINES)
def test_both_containers_are_alike(docker, base, volume, project, monkeypatch, line):
    line = whole(line, base, volume)
    real = created_by_docker(docker, line, project)
    assert real, "Docker refuses the line"
    try:
        from_container = environment_of("container", real["Id"], project).settings
    finally:
        docker.api.remove_container(real["Id"], v=True)
    environment = environment_of("docker_run", f"docker run {line}", project)
    settings = environment.settings
    ours = essentials(created_by_matrix(docker, environment, monkeypatch), settings.unset)
    if settings.gpus == "none":
        assert ours["variables"].pop("NVIDIA_VISIBLE_DEVICES") == "void"
    assert ours == essentials(real)
    last = {entry.partition("=")[0]: entry for entry in real["Config"]["Env"] or ()}
    assert set(settings.unset) == {entry for entry in last.values() if "=" not in entry}
    # `container` reads the real one as the line reads. An old daemon lets the image decide on 0.
    same = {
        "env",
        "unset",
        "cpus",
        "memory",
        "ulimits",
        "devices",
        "gpu_driver",
        "gpu_capabilities",
    }
    same |= set() if settings.gpus == "none" else {"gpus"}
    assert from_container.model_dump(include=same) == settings.model_dump(include=same)


@pytest.mark.parametrize("line", REFUSED)
def test_what_docker_refuses_is_refused(docker, base, volume, project, line):
    line = whole(line, base, volume)
    assert not created_by_docker(docker, line, project)
    with pytest.raises(MatrixError):
        environment_of("docker_run", f"docker run {line}", project)


@pytest.mark.parametrize("program", ["docker", "podman"])
def test_every_flag_is_known_with_or_without_its_value(needs, program, tmp_path):
    needs(shutil.which(program), program)
    said = subprocess.run([program, "run", "--help"], capture_output=True, text=True).stdout
    flags = re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( \S)?", said)
    assert len(flags) > 80
    (tmp_path / "1").write_text("")
    values = {"--device": "/dev/null", "--mount": "dst=/a", "--volume": "/a", "--ulimit": "core=1"}
    # With --rootfs there is no image.
    for short, long, has_value in (own for own in flags if own[1] not in ("--help", "--rootfs")):
        for flag in filter(None, (short, long)):
            line = f"{program} run {flag} {values.get(long, '1') if has_value else ''} app serve"
            assert read_deployment("docker_run", line, tmp_path).name == "app", line


@pytest.fixture(scope="module")
def second_card(docker, base):
    """An image that names its own GPU."""
    made = docker.api.create_container(base, ["true"], environment=["NVIDIA_VISIBLE_DEVICES=1"])
    image = docker.api.commit(made, "matrix-test-card", uuid.uuid4().hex[:8])["Id"]
    docker.api.remove_container(made)
    yield image
    docker.api.remove_image(image, force=True)


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=2,GPU-3a CARD", ["2", "GPU-3a"]),
        ("docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=none CARD", None),
        ("docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES= CARD", None),
        ("docker run --runtime nvidia CARD", ["1"]),
        ("docker run --runtime nvidia IMAGE", None),
        ("docker run --runtime nvidia --gpus device=0 -e NVIDIA_VISIBLE_DEVICES=all CARD", ["0"]),
        ("NV_GPU=3 nvidia-docker run IMAGE", ["3"]),
    ],
)
def test_nvidias_runtime_becomes_a_request_for_the_same_gpus(
    docker, base, second_card, tmp_path, monkeypatch, line, ids
):
    line = line.replace("CARD", second_card).replace("IMAGE", base)
    made = created_by_matrix(docker, environment_of("docker_run", line, tmp_path), monkeypatch)
    assert requests_of(made["HostConfig"]) == ([("", ids, ["gpu"])] if ids else [])


def test_a_cuda_device_takes_only_the_gpu_that_the_image_names(
    docker, base, second_card, tmp_path, monkeypatch
):
    for image, ids in ((second_card, ["1"]), (base, ["all"])):
        environment = environment_of("image", image, tmp_path).with_changes("", {"device": "cuda"})
        made = created_by_matrix(docker, environment, monkeypatch)
        assert requests_of(made["HostConfig"]) == [("", ids, ["gpu"])]


def test_a_part_of_a_volume_is_never_the_whole(
    docker, base, volume, tmp_path, monkeypatch, one_launch
):
    fill = "mkdir -p /v/part && touch /v/part/inner /v/outer"
    docker.containers.run(base, ["sh", "-c", fill], volumes=[f"{volume}:/v"], remove=True, network_mode="none")  # fmt: skip
    line = f"docker run --mount src={volume},dst=/v,volume-subpath=part -v /etc/apt {base}"
    # A volume without a name starts with what the image has there.
    check = "test -f /v/inner -a ! -e /v/outer -a -d /etc/apt/apt.conf.d"
    _, summary = one_launch(f"docker_run: {line}\ncommand: {check}\nmetric: first", layers=False)
    assert summary.environments[0].status == "ok", summary.environments[0].error
    try:
        made = created_by_matrix(docker, environment_of("docker_run", line, tmp_path), monkeypatch)
    except EnvironmentFailure as failure:
        assert "needs Docker 26" in str(failure) and float(docker.api.api_version[2:]) < 45
    else:
        [mount] = (own for own in made["HostConfig"]["Mounts"] if own["Target"] == "/v")
        assert mount["VolumeOptions"]["Subpath"] == "part"
