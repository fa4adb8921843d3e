"""A patch changes only what it must, applies with git and patch, and shows no credential."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from matrix.investigate.patches.changes import (
    AddSiteCode,
    AddStartupCode,
    CannotPatch,
    CreateOnce,
    SetArgument,
    SetFlag,
    SetSessionOption,
    SetVariable,
)
from matrix.investigate.patches.patch import make_patch
from matrix.investigate.patches.patched_environment import patched_environment
from matrix.investigate.patches.project_copy import patched_copy
from matrix.investigate.patches.python_script import lines_that_call
from matrix.investigate.patches.target import PatchTarget
from matrix.investigate.patches.unified_diff import file_diff
from matrix.spec.deployments import read_deployment
from matrix.spec.deployments.base import Deployment, SourceLocation
from matrix.spec.image_settings import DockerfileConfig
from matrix.spec.load import load_spec

APP = Path("app.py")
THREADS = SetVariable("OMP", "1")
WORKERS = SetFlag("uvicorn", "--workers", "2", ("-w",))
SERVICE = "services:\n  app:\n    image: x\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: pod}\nspec:\n  containers:\n  - name: app\n    image: x\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "repository" / "my project"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


def write(files):
    for name, text in files.items():
        Path(name).write_bytes(text.encode())


def applied(target, *changes, command=None):
    """Applies the patch with the real tool, and returns the patch."""
    patch, file = make_patch(target, changes), Path("../fix.patch")
    assert all(
        not path.exists() or path.read_bytes() != content
        for path, content in patch.contents.items()
    )
    patch.write(file)
    subprocess.run(command or patch.apply_command(file), shell=True, check=True)
    assert {path: path.read_bytes() for path in patch.contents} == patch.contents
    return patch


def edited(name, text, *changes):
    path = Path(name).resolve()
    write({name: text})
    deployment = Deployment("app", name, path.parent, {}, flat_settings={"env.OMP": "8"})
    deployment.files = [path]
    deployment.format, deployment.locations = "compose", {"env.OMP": [SourceLocation(path)]}
    if name == "pod.yaml":
        deployment = read_deployment("kubernetes", name, path.parent)
    targets = {
        "Dockerfile": PatchTarget(dockerfile=DockerfileConfig.model_construct(path=str(path), args={})),
        "start.sh": PatchTarget(shell_scripts=[path]),
        "app.py": PatchTarget(python_script=path),
    }  # fmt: skip
    applied(targets.get(name, PatchTarget(deployment)), *changes)
    return path.read_bytes().decode()


def environment_of(spec, files):
    write({"spec.yaml": spec, **files})
    return load_spec(Path("spec.yaml").resolve(), lambda *_: "docker").environments[0]


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("", THREADS, '    environment:\n      OMP: "1"\n'),
        ("    environment:\n      OMP: 8  # cores\n", THREADS, "    environment:\n      OMP: 1  # cores\n"),
        ("    environment:\n      OMP:\n", THREADS, '    environment:\n      OMP: "1"\n'),
        ("    environment: {OMP}\n", THREADS, '    environment: {OMP: "1"}\n'),
        ("    environment:\n    - 'OMP=8'\n", THREADS, "    environment:\n    - 'OMP=1'\n"),
        ("    environment:\n      - A=b # c\n\n    # d\n    init: true\n", THREADS, "    environment:\n      - A=b # c\n      - OMP=1\n\n    # d\n    init: true\n"),
        ("    environment: {A: b}\n", SetVariable("V", "$x, y: #z"), '    environment: {A: b, V: "$$x, y: #z"}\n'),
        ("    command: uvicorn a:b --workers 8\n", WORKERS, "    command: uvicorn a:b --workers 2\n"),
        ("    command: >\n      uvicorn a:b\n      --port 80\n", WORKERS, "    command: >\n      uvicorn a:b\n      --port 80 --workers 2\n"),
        ("    command: sh -c 'migrate && uvicorn a:b -w4 --port $$P'\n", WORKERS, "    command: sh -c 'migrate && uvicorn a:b -w2 --port $$P'\n"),
        ('    command: ["uvicorn", "a:b"]\n', WORKERS, '    command: ["uvicorn", "a:b", "--workers", "2"]\n'),
    ],
)  # fmt: skip
def test_a_compose_file(before, change, after):
    assert edited("compose.yaml", SERVICE + before, change) == SERVICE + after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    environment: *env\n", '    environment: {<<: *env, OMP: "1"}\n'),
        ("    environment:\n      <<: *env\n", '    environment:\n      <<: *env\n      OMP: "1"\n'),
        ("    <<: *all\n", "    <<: *all\n    environment: {OMP: 1, A: b}\n"),
    ],
)  # fmt: skip
def test_an_anchor_is_left_alone(before, after):
    start = "x-all: &all\n  environment: &env\n    OMP: 8\n    A: b\n" + SERVICE
    assert edited("compose.yaml", start + before, THREADS) == start + after


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("", THREADS, '    env:\n      - name: OMP\n        value: "1"\n'),
        ("    env:\n    - {name: A, value: b}\n", THREADS, '    env:\n    - {name: A, value: b}\n    - name: OMP\n      value: "1"\n'),
        ("    env:\n    - name: OMP\n      valueFrom:\n        resourceFieldRef: {resource: limits.cpu}\n", THREADS, '    env:\n    - name: OMP\n      value: "1"\n'),
        ("    command: [uvicorn]\n    args:\n    - a:b\n", WORKERS, '    command: [uvicorn]\n    args:\n    - a:b\n    - --workers\n    - "2"\n'),
    ],
)  # fmt: skip
def test_a_manifest(before, change, after):
    other = "---\napiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
    assert edited("pod.yaml", POD + before + other, change) == POD + after + other


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("RUN make\n\n# Start\nCMD serve\n", THREADS, "RUN make\nENV OMP=1\n\n# Start\nCMD serve\n"),
        ("RUN <<END\nmake\nEND\n", SetVariable("V", 'a "$b"'), 'RUN <<END\nmake\nEND\nENV V="a \\"\\$b\\""\n'),
        ('ENV A=b \\\n    OMP="8" \\\n    C=d\n', THREADS, 'ENV A=b \\\n    OMP="1" \\\n    C=d\n'),
        ("env OMP 8\n", THREADS, "env OMP 1\n"),
        ('ENTRYPOINT ["uvicorn"]\nCMD ["a:b", \\\n  "--workers=8"]\n', WORKERS, 'ENTRYPOINT ["uvicorn"]\nCMD ["a:b", \\\n  "--workers=2"]\n'),
        ('CMD ["sh", "-c", "uvicorn a:b --port $P"]\n', WORKERS, 'CMD ["sh", "-c", "uvicorn a:b --port $P --workers 2"]\n'),
        ("CMD uvicorn a:b \\\n  --port 80 > log\n", WORKERS, "CMD uvicorn a:b \\\n  --port 80 --workers 2 > log\n"),
    ],
)  # fmt: skip
def test_the_final_stage_of_a_dockerfile(before, change, after):
    start = "FROM x AS build\nENV OMP=16\nFROM y\n"
    assert edited("Dockerfile", start + before, change) == start + after


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("exec run\n", SetVariable("V", "$(a)"), "export V='$(a)'\nexec run\n"),
        ('export OMP="${OMP:-8}"\necho OMP=8\n', THREADS, 'export OMP="1"\necho OMP=8\n'),
        ("OMP=8\nrun\n", THREADS, "export OMP=1\nOMP=1\nrun\n"),
        ("if a; then export OMP=8; fi\nrun\n", THREADS, "export OMP=1\nif a; then export OMP=1; fi\nrun\n"),
        ("OMP=4 prepare\nOMP=8 exec run\n", THREADS, "OMP=4 prepare\nOMP=1 exec run\n"),
        ("echo uvicorn\nexec /bin/uvicorn a:b \\\n  -w $N &\n", WORKERS, "echo uvicorn\nexec /bin/uvicorn a:b \\\n  -w 2 &\n"),
    ],
)  # fmt: skip
def test_a_shell_script(before, change, after):
    start = "#!/bin/sh\nset -e\n"
    assert edited("start.sh", start + before, change) == start + after


@pytest.mark.parametrize(
    "mention",
    [
        "python -m pip install uvicorn",
        "uv add uvicorn",
        "mkdir -p /var/log/uvicorn",
        "command -v uvicorn",
        'if [ "$1" = uvicorn ]; then a; fi',
        "case $1 in\n  uvicorn) a;;\nesac",
    ],
)
@pytest.mark.parametrize("start", ["A=b uvicorn a:b", "exec gosu app python3 -m uvicorn a:b"])
def test_a_flag_goes_only_to_the_command_that_starts_the_program(mention, start):
    text = f"{mention}\n{start}"
    assert edited("start.sh", text, WORKERS) == f"{text} --workers 2"


@pytest.mark.parametrize(
    ("first_line", "is_shell"),
    [("#!/usr/bin/env bash", True), ("#!/bin/sh -e", True), ("#!/home/josh/bin/python", False)],
)
def test_only_a_shell_script_is_edited_as_one(first_line, is_shell):
    spec = "server: {run: ./serve, requests: [curl localhost:8000/]}"
    environment = environment_of(spec, {"serve": f"{first_line}\n"})
    assert bool(PatchTarget.of(environment).shell_scripts) == is_shell


def test_a_manifest_in_json_stays_json():
    container = {"name": "app", "image": "x", "args": ["uvicorn", "a:b"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"containers": [container]}}  # fmt: skip
    text = edited("pod.yaml", json.dumps(pod, indent=2), THREADS, WORKERS)
    container |= {"args": ["uvicorn", "a:b", "--workers", "2"], "env": [{"name": "OMP", "value": "1"}]}  # fmt: skip
    assert json.loads(text) == pod


@pytest.mark.parametrize(
    ("ours", "theirs", "change", "is_shared"),
    [
        ("environment: {OMP: &n 8}", "environment: {N: *n}", THREADS, True),
        ("command: &c [uvicorn, a]", "command: *c", WORKERS, True),
        ("environment: {OMP: 8, A: &a b}", "environment: {A: *a}", THREADS, False),
    ],
)
def test_a_change_to_another_service_is_noted(ours, theirs, change, is_shared):
    file = Path("compose.yaml").resolve()
    write({file: f"{SERVICE}    {ours}\n  other:\n    {theirs}\n"})
    deployment = Deployment("app", file.name, file.parent, {}, format="compose", files=[file])
    assert bool(applied(PatchTarget(deployment), change).notes) == is_shared


ORT = "import onnxruntime as ort\n"
ONE_THREAD = SetSessionOption(APP, 2, "intra_op_num_threads", "1")


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ('#!/bin/python\n"""Doc."""\nfrom __future__ import annotations\n\nimport a\n', THREADS, '#!/bin/python\n"""Doc."""\nfrom __future__ import annotations\n\nimport os\n\nos.environ["OMP"] = "1"\n\nimport a\n'),
        ("# coding: utf-8\nimport a\n", AddStartupCode(APP, "b()"), "# coding: utf-8\nb()\n\nimport a\n"),
        ('print("é"); torch.set_num_threads(8)\n', SetArgument(APP, 1, "set_num_threads", None, "1", 0), 'print("é"); torch.set_num_threads(1)\n'),
        ("import os\nos.environ['A'] = '1'\nimport a\nos.environ['B'] = '1'\n", AddStartupCode(APP, "b()"), "import os\nos.environ['A'] = '1'\nb()\n\nimport a\nos.environ['B'] = '1'\n"),
        ("import sys\nif 1:\n    sys.path.append('x')\nimport a\n", AddStartupCode(APP, "b()"), "import sys\nif 1:\n    sys.path.append('x')\nb()\n\nimport a\n"),
        ("_sessions = []\n", AddStartupCode(APP, "_sessions = {}\nf(_sessions)"), "_sessions_ = {}\nf(_sessions_)\n\n_sessions = []\n"),
        ("RapidOCR()\n", SetArgument(APP, 1, "RapidOCR", "n", "1"), "RapidOCR(n=1)\n"),
        ("RapidOCR(\n    a=(1),  # b\n)\n", SetArgument(APP, 1, "RapidOCR", "n", "1"), "RapidOCR(\n    a=(1),  # b\n    n=1,\n)\n"),
        ("RapidOCR(a=(1))\n", SetArgument(APP, 1, "RapidOCR", "n", "1"), "RapidOCR(a=(1), n=1)\n"),
        (ORT + "s = ort.InferenceSession(m)\n", ONE_THREAD, ORT + "session_options = ort.SessionOptions()\nsession_options.intra_op_num_threads = 1\ns = ort.InferenceSession(m, sess_options=session_options)\n"),
        ("o.intra_op_num_threads = 8\ns = ort.InferenceSession(m, o)\n", ONE_THREAD, "o.intra_op_num_threads = 1\ns = ort.InferenceSession(m, o)\n"),
        ("o = f()\nif a: o.intra_op_num_threads = 8\nort.InferenceSession(m, o)\n", SetSessionOption(APP, 3, "intra_op_num_threads", "1"), "o = f()\nif a: o.intra_op_num_threads = 8\no.intra_op_num_threads = 1\nort.InferenceSession(m, o)\n"),
        ("from onnxruntime import InferenceSession\nInferenceSession(m)\n", SetSessionOption(APP, 2, "a.b", '"0"'), 'import onnxruntime\nfrom onnxruntime import InferenceSession\nsession_options = onnxruntime.SessionOptions()\nsession_options.add_session_config_entry("a.b", "0")\nInferenceSession(m, sess_options=session_options)\n'),
    ],
)  # fmt: skip
def test_a_python_script(before, change, after):
    assert edited("app.py", before, change) == after


HANDLER = """\
import fake as ort
MODEL = "det.onnx"

# Answers a request.
@ort.route
def handler(name):
    session = ort.InferenceSession(
        MODEL,
    )
    return session

assert handler("a") is handler("b")
print(handler("c").options.intra_op_num_threads)
"""
FAKE = """\
route = lambda function: function
class SessionOptions: pass
class InferenceSession:
    def __init__(self, path, sess_options=None): self.options = sess_options
"""


@pytest.mark.parametrize("is_thread_safe", [True, False])
def test_a_model_is_created_once_with_its_new_options(is_thread_safe):
    write({"fake.py": FAKE})
    once = CreateOnce(APP, 7, "InferenceSession", is_thread_safe)
    text = edited("app.py", HANDLER, once, SetSessionOption(APP, 8, "intra_op_num_threads", "3"))
    assert subprocess.check_output([sys.executable, APP], text=True) == "3\n"
    assert "# Answers a request.\n@ort.route\ndef handler" in text


@pytest.mark.parametrize(
    "model", ["args.model", "ort.config.MODEL", "os.environ['M']", "Path(MODEL).parent / 'a'"]
)
def test_a_model_with_a_constant_path_is_cached(model):
    end = "import os\nfrom pathlib import Path\nargs = ort.parser.parse_args()\n"
    text = HANDLER.replace("MODEL,", f"{model},") + end
    assert "= _cached_" in edited("app.py", text, CreateOnce(APP, 7, "InferenceSession"))


def test_a_function_of_the_same_name_in_another_package_is_left_alone():
    imports = "import numba, torch as t\nfrom torch import set_num_threads\n"
    write({APP: imports + "numba.set_num_threads(8)\nt.set_num_threads(8)\nset_num_threads(8)\n"})
    assert lines_that_call(APP, "set_num_threads", ["torch"]) == [4, 5]


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        (HANDLER.replace("MODEL,", "name,"), CreateOnce(APP, 7, "InferenceSession"), "`name` may differ"),
        (HANDLER.replace("MODEL,", "ort.latest(),"), CreateOnce(APP, 7, "InferenceSession"), "may differ"),
        (HANDLER + "def switch():\n    global MODEL\n", CreateOnce(APP, 7, "InferenceSession"), "`MODEL` may differ"),
        (ORT + "for m in a:\n    ort.InferenceSession(m)\n", CreateOnce(APP, 3, "InferenceSession"), "`m` may differ"),
        ("if a:\n    for m in a:\n        InferenceSession(m)\n", CreateOnce(APP, 3, "InferenceSession"), "may differ"),
        (ORT + "[ort.InferenceSession(m) for m in a]\n", CreateOnce(APP, 2, "InferenceSession"), "`m` may differ"),
        (HANDLER.replace("MODEL,", "ort.request.args['MODEL'],"), CreateOnce(APP, 7, "InferenceSession"), "may differ"),
        (HANDLER.replace("MODEL,", "state.model,") + "state = ort.State()\n", CreateOnce(APP, 7, "InferenceSession"), "`state.model` may differ"),
        ("def load(m, o=None):\n    ort.InferenceSession(m, o)\n", ONE_THREAD, "may be None"),
        (ORT + "s = ort.InferenceSession(m) if ort else None\n", ONE_THREAD, "no code can be added"),
        ("\nInferenceSession(m, **more)\n", ONE_THREAD, "unpacks"),
        (ORT + "if a: ort.InferenceSession(m)\n", ONE_THREAD, "no code can be added"),
        ("\nother()\n", ONE_THREAD, "app.py:2 has no call of InferenceSession"),
        ("def broken(:\n", ONE_THREAD, "cannot be read as Python"),
        ("import a\rb()\r", AddStartupCode(APP, "c()"), "end with CR alone"),
    ],
)  # fmt: skip
def test_an_unsafe_change_is_refused(text, change, message):
    with pytest.raises(CannotPatch, match=message):
        edited("app.py", text, change)
    assert APP.read_bytes() == text.encode()


@pytest.mark.parametrize("command", [None, "patch -s -p1 < ../fix.patch"])
@pytest.mark.parametrize("is_in_repository", [True, False])
@pytest.mark.parametrize("end", ["", "\r\n"])
def test_a_file_keeps_the_form_that_it_was_saved_in(command, is_in_repository, end):
    if is_in_repository:
        subprocess.run(["git", "init", "-q", ".."], check=True)
    file = Path("my app.py")
    write({file: "\ufeffimport a\r\n" + "b()\r\n" * 9 + f"f(8){end}"})
    changes = AddStartupCode(file, "c()"), SetArgument(file, 11, "f", None, "1", 0)
    applied(PatchTarget(), *changes, command=command)
    expected = "\ufeffc()\r\n\r\nimport a\r\n" + "b()\r\n" * 9 + f"f(1){end}"
    assert file.read_bytes() == expected.encode()


@pytest.mark.parametrize("command", [None, "patch -s -F0 -p1 < ../fix.patch"])
@pytest.mark.parametrize("line", range(7))
def test_a_credential_is_never_context(line, command):
    lines = ["a()\n"] * 3 + ["threads(8)\n"] + ["b()\n"] * 3
    lines.insert(line, 'DB_PASSWORD = "hunter two"\n')
    write({APP: "".join(lines)})
    change = SetArgument(APP, lines.index("threads(8)\n") + 1, "threads", None, "1", 0)
    patch = applied(PatchTarget(), change, command=command)
    assert "hunter" not in patch.diff and not patch.holds_credentials
    assert ("--unidiff-zero" in patch.apply_command(APP)) == (line == 4)


@pytest.mark.parametrize(
    "text",
    [
        "- --api-key\n- swordfish\n",
        "serve --api-key \\\n  swordfish\n",
        "- value: swordfish\n  name: DB_PASSWORD\n",
        "- name: DB_PASSWORD\n  # Staging\n  value: swordfish\n",
        "DB_PASSWORD: >-\n  swordfish\n",
        'API_KEY = (\n    "swordfish"\n)\n',
        "test: curl -u bob:swordfish localhost\n",
        "test: mysqladmin ping -pswordfish\n",
    ],
)
def test_a_credential_without_a_name_on_its_line_is_never_context(text):
    diff = file_diff("a", text, f"{text}OMP=1\n")
    assert "swordfish" not in diff.text and "+OMP=1" in diff.shown


def test_a_credential_on_a_changed_line_is_not_shown():
    write({"start.sh": "uvicorn a:b --api-key swordfish\n"})
    patch = applied(PatchTarget(shell_scripts=[Path("start.sh")]), WORKERS)
    assert "swordfish" not in patch.shown and patch.holds_credentials
    assert Path("../fix.patch").stat().st_mode & 0o077 == 0


def test_a_docker_run_line_is_changed_as_text():
    line = "docker run -it --cpus 2 -e A='b c' --env OMP=8 my-app uvicorn a:b"
    environment = environment_of(f"docker_run: {line}\nmodel: builtin:stem", {})
    changes = [THREADS, SetVariable("V", "a b"), WORKERS]
    patch = make_patch(PatchTarget.of(environment), changes)
    assert patch.run_line == "docker run -it --cpus 2 -e A='b c' -e OMP=1 -e 'V=a b' my-app uvicorn a:b --workers 2"  # fmt: skip
    with patched_environment(environment, patch, "patched") as patched:
        assert (patched.settings.cpus, patched.settings.variables["OMP"]) == (2, "1")


def test_a_change_with_no_file_is_handed_back():
    patch = make_patch(PatchTarget(), [THREADS, WORKERS])
    assert (patch.diff, patch.unplaced) == ("", [THREADS, WORKERS])


@pytest.mark.usefixtures("compose")
def test_a_project_is_patched_where_each_value_takes_effect_and_only_in_the_copy():
    files = {
        "compose.yaml": "services:\n  app:\n    build: .\n    cpus: 1\n    env_file: app.env\n    environment: &env {A: b}\n  other:\n    image: x\n    environment: *env\n",
        "compose.override.yaml": "services:\n  app:\n    cpus: 2\n    environment: [OMP=4]\n",
        "app.env": "OMP='8' # cores\n",
        "Dockerfile": 'FROM x\nWORKDIR /srv\nCOPY . .\nCMD ["./start.sh"]\n',
        "start.sh": "#!/bin/sh\nexec uvicorn app:app\n",
        "app.py": "threads(8)\n",
    }  # fmt: skip
    environment = environment_of("compose: compose.yaml:app\nprogram: python app.py", files)
    target = PatchTarget.of(environment)
    source = SetArgument(target.source_of("/srv/app.py"), 1, "threads", None, "1", 0)
    changes = [THREADS, SetVariable("A", "c"), WORKERS, source]
    patch = make_patch(target, changes)
    assert {file.name for file in patch.contents} == files.keys() - {"Dockerfile", "app.env"}
    assert "The service other shares" in patch.notes[0] and "Build the image" in patch.notes[1]
    assert not make_patch(target, [THREADS]).notes
    with patched_environment(environment, patch, "patched") as patched:
        settings = patched.settings
        copy = Path(settings.dockerfile.context)
        assert (settings.cpus, settings.variables["OMP"], settings.variables["A"]) == (2, "1", "c")
        assert Path(settings.program.folder) == copy
        assert (copy / "app.py").read_text() == "threads(1)\n"
    assert not copy.exists()
    assert {name: Path(name).read_text() for name in files} == files


def test_the_named_container_of_a_manifest_is_measured_with_its_patch():
    second = "  - image: y\n    name: worker\n    resources: {limits: {cpu: 500m}}\n"
    spec = "kubernetes: pod.yaml:worker\nmodel: builtin:stem"
    environment = environment_of(spec, {"pod.yaml": POD + second})
    patch = make_patch(PatchTarget.of(environment), [THREADS])
    with patched_environment(environment, patch, "patched") as patched:
        assert (patched.settings.cpus, patched.settings.variables["OMP"]) == (0.5, "1")


@pytest.mark.usefixtures("compose")
@pytest.mark.parametrize(
    ("source", "added"), [("image: x", "./python-startup:/opt/"), ("build: .", "COPY python-startup")]
)  # fmt: skip
def test_a_container_without_a_script_gets_a_new_file(source, added):
    files = {"compose.yaml": f"services:\n  app:\n    {source}\n", "Dockerfile": "FROM x\n"}
    environment = environment_of("compose: compose.yaml\nprogram: python -m app", files)
    target, change = PatchTarget.of(environment), AddSiteCode("print(1)")
    with patched_environment(environment, make_patch(target, [change]), "patched") as patched:
        assert Path(patched.settings.program.folder, "python-startup/sitecustomize.py").is_file()
    assert not Path("python-startup").exists()
    assert added in applied(target, change).diff
    with pytest.raises(CannotPatch, match="exists already"):
        make_patch(target, [change])


def test_the_copy_has_its_own_links_and_empty_folders(project):
    for name in ("releases/2", "out/frames"):
        Path(name).mkdir(parents=True)
    write({"releases/2/app.py": "f(8)\n"})
    Path("current").symlink_to("releases/2")
    target = PatchTarget(program_folder=project)
    patch = make_patch(target, [SetArgument(Path("current/app.py"), 1, "f", None, "1", 0)])
    with patched_copy(target, patch) as copy:
        assert (copy.folder / "current/app.py").read_text() == "f(1)\n"
        assert (copy.folder / "out/frames").resolve(strict=True) == copy.folder / "out/frames"
    assert Path("current/app.py").read_text() == "f(8)\n"


@pytest.mark.usefixtures("compose")
def test_a_new_file_is_not_written_to_the_users_empty_build_context():
    Path("context").mkdir()
    service = "services:\n  app:\n    build: {context: context, dockerfile: ../Dockerfile}\n"
    files = {"compose.yaml": service, "Dockerfile": "FROM x\n"}
    target = PatchTarget.of(environment_of("compose: compose.yaml\nprogram: python -m app", files))
    with patched_copy(target, make_patch(target, [AddSiteCode("print(1)")])) as copy:
        assert (copy.folder / "context/python-startup/sitecustomize.py").is_file()
    assert not any(Path("context").iterdir())


@pytest.mark.usefixtures("compose")
def test_a_linked_compose_file_keeps_its_folder_and_its_env_file():
    Path("deploy").mkdir()
    Path("compose.yaml").symlink_to("deploy/production.yaml")
    files = {"deploy/production.yaml": f"{SERVICE}    env_file: app.env\n", "app.env": "OMP=8\n"}
    environment = environment_of("compose: compose.yaml\nmodel: builtin:stem", files)
    patch = make_patch(PatchTarget.of(environment), [THREADS])
    assert [file.name for file in patch.contents] == ["production.yaml"]
    with patched_environment(environment, patch, "patched") as patched:
        assert patched.settings.variables["OMP"] == "1"
