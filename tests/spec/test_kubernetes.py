"""A container of a Kubernetes manifest expands to the settings that the kubelet would give it."""

import base64
import json
import os
from pathlib import Path

import pytest
import yaml

from matrix.errors import MatrixError
from matrix.investigate.setting_origins import SettingOrigins
from matrix.investigate.why_arguments import parse_why_argument
from matrix.results.run_setup import create_run, load_stored_spec
from matrix.spec.deployments import read_deployment
from matrix.workload.project_spec import render_project_spec

# Helm, Kustomize and kubectl wrote these files.
SAMPLES = Path(__file__).parent / "manifests"
MANIFEST = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: tuning}
data:
  LEVEL: quiet
  arenas: "1"
  app.ini: |
    [model]
    batch = 8
---
# An empty document.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ocr}
spec:
  replicas: 3
  template:
    spec:
      securityContext: {runAsUser: 1, runAsGroup: 2000, fsGroup: 2000}
      initContainers: [{name: download, image: curl}]
      containers:
        - name: app
          image: my-app:1.4
          workingDir: /app
          envFrom: [{configMapRef: {name: tuning}}]
          env:
            - name: MALLOC_ARENA_MAX
              valueFrom: {configMapKeyRef: {name: tuning, key: arenas}}
            - name: OMP_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - name: TZ
              value: UTC
          resources:
            requests: {cpu: 250m}
            limits:
              cpu: 1500m
              memory: 512M
              nvidia.com/gpu: 1
              ephemeral-storage: 1Gi
          securityContext: {runAsUser: 1000, privileged: true, capabilities: {add: [SYS_ADMIN]}}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: cache, mountPath: /cache/}
            - {name: config, mountPath: /etc/app.ini, subPath: app.ini}
            - {name: models, mountPath: /models}
            - {name: node, mountPath: /host}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
        - {name: cache, emptyDir: {}}
        - {name: config, configMap: {name: tuning}}
        - {name: models, persistentVolumeClaim: {claimName: models}}
        - {name: node, hostPath: {path: /etc}}
"""


def pod(name="web", *, spec=None, metadata=None, **container):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"containers": [{"name": "app", "image": name, **container}], **(spec or {})},
    }


def data(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def env(**values):
    return [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value}
        for name, value in values.items()
    ]


@pytest.fixture
def read(tmp_path):
    def read(*documents, name=""):
        text = documents[0] if isinstance(documents[0], str) else yaml.safe_dump_all(documents)
        (tmp_path / "k8s.yaml").write_text(text)
        return read_deployment("kubernetes", f"k8s.yaml:{name}".rstrip(":"), tmp_path)

    return read


@pytest.fixture
def refused(read):
    def refused(*documents, name=""):
        with pytest.raises(MatrixError) as caught:
            read(*documents, name=name)
        return str(caught.value)

    return refused


def variables(deployment):
    return {k[4:]: v for k, v in deployment.flat_settings.items() if k.startswith("env.")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_deployment_becomes_ordinary_settings(settings, encoding):
    found = settings(
        "kubernetes: k.yaml", {"k.yaml": MANIFEST.replace("\n", "\r\n").encode(encoding)}
    )
    assert (found.image, found.workdir, found.user) == ("my-app:1.4", "/app", "1000:2000")
    assert (found.cpus, found.memory, found.shm, found.gpus) == (1.5, 512 * 10**6, 2**28, "1")
    assert found.env == {
        "LEVEL": "quiet",
        "arenas": "1",
        "app.ini": "[model]\nbatch = 8\n",
        "MALLOC_ARENA_MAX": "1",
        "OMP_NUM_THREADS": "2",
        "TZ": "UTC",
    }
    assert found.mounts == {"/cache": "empty:", "/models": "empty:"}
    assert found.files == {"/etc/app.ini": "[model]\nbatch = 8\n"}
    assert found.seccomp is None


def test_everything_else_is_listed(read):
    [note] = read(MANIFEST).notes
    for part in (
        *("resources.requests.cpu", "limits.ephemeral-storage", "the init container download"),
        *("persistentVolumeClaim at /models", "hostPath at /host", "all replicas but one"),
        *("securityContext.privileged", "capabilities", "fsGroup", "no seccomp filter"),
    ):
        assert part in note


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("memory", "2g", "Set resources.limits.memory to 2Gi in k.yaml:38"),
        ("memory", None, "Remove resources.limits.memory from k.yaml:38"),
        ("cpus", "0.5", 'Set resources.limits.cpu to 500m in k.yaml:37; keep OMP_NUM_THREADS at "2", which is now computed from this limit'),
        ("shm", None, "Set emptyDir.sizeLimit (medium: Memory, at /dev/shm) to 64Mi in k.yaml:49"),
        ("env.LEVEL", "loud", "Set LEVEL to loud in k.yaml:5"),
        ("env.MALLOC_ARENA_MAX", "8", 'Set MALLOC_ARENA_MAX (the ConfigMap\'s key arenas) to "8" in k.yaml:6'),
        ("env.MALLOC_ARENA_MAX", None, "Remove MALLOC_ARENA_MAX (the ConfigMap's key arenas) from k.yaml:6 and k.yaml:28"),
        ("env.TZ", "CET", "Set TZ to CET in k.yaml:33"),
        ("env.NEW", "1", 'Set NEW to "1" in k.yaml:23'),
        ("seccomp", "unconfined", "Set securityContext.seccompProfile.type to Unconfined in k.yaml:23"),
        ("mounts./cache", None, "Remove volumeMounts /cache from k.yaml:44"),
        ("cpuset", "0", None),
    ],
)  # fmt: skip
def test_a_fix_names_the_line_in_the_words_of_kubernetes(load, key, value, fix):
    [environment] = load("kubernetes: k.yaml", {"k.yaml": MANIFEST}).environments
    assert SettingOrigins(environment).fix(key, value) == fix


@pytest.mark.parametrize(
    ("resource", "written", "expected"),
    [
        *[("cpu", text, "0.5") for text in ("500m", 0.5, ".5", "5e-1", "+0.5", "499001u")],
        *[("cpu", "1m", "0.01"), ("cpu", 0, None), ("memory", "1.5Gi", "1536m")],
        *[("memory", text, "125000k") for text in ("128M", "128e6", 128000000, "128000000000m")],
    ],
)
def test_quantities(read, resource, written, expected):
    found = read(pod(resources={"limits": {resource: written}})).flat_settings
    assert found.get("cpus" if resource == "cpu" else resource) == expected


def test_variables_are_expanded_in_the_order_of_the_kubelet(read):
    found = read(
        data("ConfigMap", "a", data={"A": "first", "RAW": "$(A)"}),
        data("ConfigMap", "b", data={"A": "second"}),
        pod(
            envFrom=[
                {"configMapRef": {"name": "a"}},
                {"configMapRef": {"name": "b"}},
                {"configMapRef": {"name": "b"}, "prefix": "P_"},
                {"configMapRef": {"name": "elsewhere"}},
            ],
            env=env(
                EARLY="$(LATE) $(A) $(RAW)",
                A="$(A)!",
                LATE="$$(A) $$$(A) $A $(A",
                OPTIONAL={"configMapKeyRef": {"name": "a", "key": "no", "optional": True}},
                POD={"fieldRef": {"fieldPath": "metadata.name"}},
                NODE={"fieldRef": {"fieldPath": "spec.nodeName"}},
                EMPTY=None,
            ),
            command=["serve"],
            args=["--a=$(A)", "$(NODE)"],
        ),
    )
    assert variables(found) == {
        "A": "second!",
        "P_A": "second",
        "RAW": "$(A)",
        "EARLY": "$(LATE) second $(A)",
        "LATE": "$(A) $second! $A $(A",
        "POD": "web",
        "EMPTY": "",
    }
    assert list(found.command) == ["serve", "--a=second!", "$(NODE)"]
    assert "the ConfigMap elsewhere (not in the file), the variable NODE" in found.notes[0]


@pytest.mark.parametrize(
    ("resources", "reference", "expected"),
    [
        ({"limits": {"cpu": "100m"}}, {"resource": "limits.cpu", "divisor": "0"}, "1"),
        ({"limits": {"cpu": "100m"}}, {"resource": "requests.cpu", "divisor": "1m"}, "100"),
        ({"limits": {"memory": "1G"}}, {"resource": "limits.memory", "divisor": "1Mi"}, "954"),
        ({}, {"resource": "requests.cpu"}, "0"),
        ({"requests": {"cpu": "1"}}, {"resource": "limits.cpu"}, str(os.cpu_count())),
    ],
)
def test_a_variable_from_a_resource(read, resources, reference, expected):
    found = read(pod(resources=resources, env=env(N={"resourceFieldRef": reference})))
    assert variables(found) == {"N": expected}


def test_a_mounted_config_map_replaces_the_folder(read):
    items = [{"key": "a", "path": "sub/a.txt"}]
    found = read(
        data("ConfigMap", "c", data={"a": "1", "b": "2"}, binaryData={"blob": "AAEC"}),
        pod(
            volumeMounts=[{"name": "all", "mountPath": "/a"}, {"name": "some", "mountPath": "/s"}],
            spec={
                "volumes": [
                    {"name": "all", "configMap": {"name": "c"}},
                    {"name": "some", "projected": {"sources": [{"configMap": {"name": "c", "items": items}}]}},
                ]
            },
        ),
    )  # fmt: skip
    assert {k: v for k, v in found.flat_settings.items() if "/" in k} == {
        "mounts./a": "empty:",
        "files./a/a": "1",
        "files./a/b": "2",
        "mounts./s": "empty:",
        "files./s/sub/a.txt": "1",
    }
    assert "the binary file /a/blob" in found.notes[0]


def test_only_an_explicit_profile_removes_the_seccomp_filter(read):
    unconfined, default = (
        {"seccompProfile": {"type": t}} for t in ("Unconfined", "RuntimeDefault")
    )
    assert read(pod(spec={"securityContext": unconfined})).flat_settings["seccomp"] == "unconfined"
    overridden = read(pod(spec={"securityContext": unconfined}, securityContext=default))
    assert "seccomp" not in overridden.flat_settings and not overridden.notes


def test_secret_values_reach_the_container_but_no_stored_file(load, tmp_path, monkeypatch):
    values = {"short": "x7q", "word": "marzipan", "long": "Correct horse!"}
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    manifest = yaml.safe_dump_all(
        [
            data("Secret", "s", data=encoded),
            pod(
                envFrom=[{"secretRef": {"name": "s"}}],
                env=env(
                    JOINED="a-$(short)", OUTSIDE={"secretKeyRef": {"name": "other", "key": "k"}}
                ),
                command=["tini", "$(short)", "--name=$(word)"],
                volumeMounts=[{"name": "s", "mountPath": "/keys"}],
                spec={"volumes": [{"name": "s", "secret": {"secretName": "s"}}]},
            ),
        ]
    )
    monkeypatch.setenv("OUTSIDE", "gingerbread")
    spec = load("kubernetes: k.yaml", {"k.yaml": manifest})
    found = spec.environments[0].settings
    assert found.variables == {**values, "JOINED": "a-x7q", "OUTSIDE": "gingerbread"}
    assert found.file_contents == {f"/keys/{key}": value for key, value in values.items()}
    run = create_run(tmp_path / "run", spec, [])
    stored = "".join(path.read_text() for path in run.folder.iterdir() if path.is_file())
    assert [value for value in (*values.values(), "gingerbread") if value in stored] == []
    monkeypatch.setenv("FILE_KEYS_WORD", "again")
    assert load_stored_spec(run).environments[0].settings.file_contents == {"/keys/word": "again"}


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("helm-template.yaml", {"cpus": "1.5", "memory": "1g", "user": "1000"}),
        ("kustomize-build.yaml", {"env.OMP_NUM_THREADS": "4", "env.PIN": "4711"}),
        ("kubectl-cronjob.json", {}),
    ],
)
def test_the_output_of_real_tools(file, expected):
    argument = parse_why_argument(str(SAMPLES / file))
    found = read_deployment("kubernetes", argument.settings["kubernetes"], SAMPLES).flat_settings
    assert found.items() >= {"image": "my-app:1.4", **expected}.items()


def test_a_list_from_a_cluster_gives_the_owner_of_the_pods(read):
    def owned(kind):
        return {
            "ownerReferences": [{"kind": kind, "name": "web"}],
            "managedFields": [{"f:spec": {}}],
        }

    template = pod(terminationMessagePath="/dev/termination-log", resources={})
    running = pod("web-x1", metadata=owned("ReplicaSet")) | {"status": {"phase": "Running"}}
    running["spec"]["containers"].insert(0, {"name": "istio-proxy", "image": "proxy"})
    workloads = [
        {"kind": kind, "metadata": {"name": "web", **more}, "spec": {"template": template}}
        for kind, more in (("ReplicaSet", owned("Deployment")), ("Deployment", {}))
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [running, *workloads]})
    assert read(listed).flat_settings["image"] == "web"
    assert read(listed, name="po/web-x1").flat_settings["image"] == "web-x1"


def test_choosing_a_container(read, refused):
    containers = [{"name": name, "image": name} for name in ("proxy", "model")]
    two, other = pod("two", spec={"containers": containers}), pod("other")
    assert "pod/two/proxy, pod/two/model, pod/other/app. Name one" in refused(two, other)
    assert "pod/two/proxy, pod/two/model. Name one" in refused(two, other, name="two")
    assert "Use one of: pod/two/proxy" in refused(two, other, name="tree")
    assert "defined twice" in refused(other, pod("other"))
    for name, image in {"other": "other", "model": "model", "Pod/two/proxy": "proxy"}.items():
        assert read(two, other, name=name).flat_settings["image"] == image
    two["metadata"]["annotations"] = {"kubectl.kubernetes.io/default-container": "model"}
    assert read(two).name == "model" and "the container proxy" in read(two).notes[0]


def test_the_ports_of_a_service_lead_to_the_container(read):
    def service(app, *ports):
        return data("Service", app, spec={"selector": {"app": app}, "ports": list(ports)})

    found = read(
        service("web", {"port": 80, "targetPort": "http", "nodePort": 30080}, {"port": 9000}),
        service("other", {"port": 81, "targetPort": 8000}),
        pod(metadata={"labels": {"app": "web"}}, ports=[{"name": "http", "containerPort": 8000}]),
    )
    assert found.ports == [(8000, 8000), (80, 8000), (30080, 8000), (9000, 9000)]


def test_a_config_map_of_another_namespace_is_not_used(read):
    foreign = data("ConfigMap", "c", data={"A": "1"}) | {
        "metadata": {"name": "c", "namespace": "b"}
    }
    own = pod(metadata={"namespace": "a"}, envFrom=[{"configMapRef": {"name": "c"}}])
    assert variables(read(foreign, own)) == {}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)
DOUBLING = [{"name": "A", "value": "$(A)$(A)"}] * 60
MISSING_KEY = env(A={"configMapKeyRef": {"name": "c", "key": "a"}})


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        (["kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n"], "k8s.yaml:3: this is a Helm template"),
        (["kind: Pod\n{{- if .Values.x }}\nspec: 1\n"], "k8s.yaml:2: this is a Helm template"),
        ([pod(image="{{ .Values.image }}")], "image: this is a Helm template"),
        ([data("Service", "web")], "no container to run. It holds Service"),
        ([""], "no Kubernetes object"),
        ([pod(image=None)], "image: is missing"),
        ([pod(command="python app.py")], "command: must be a list"),
        ([pod(env={"A": "1"})], "env: must be a list"),
        ([pod(resources={"limits": {"memory": "512MB"}})], "memory: '512MB' is not a quantity"),
        ([pod(resources={"limits": {"memory": "512m"}})], "a thousandth of a byte"),
        ([pod(resources={"limits": {"cpu": "-1"}})], "not a quantity"),
        ([pod(resources={"limits": {"cpu": 1}, "requests": {"cpu": 2}})], "above the limit"),
        ([pod(resources={"limits": {"nvidia.com/gpu": "500m"}})], "a whole number of GPUs"),
        ([pod(securityContext={"runAsUser": "app"})], "runAsUser: must be a whole number"),
        ([pod(volumeMounts=[{"name": "v", "mountPath": "/v"}])], "no volume 'v'"),
        ([pod(env=MISSING_KEY), data("ConfigMap", "c")], "has no key 'a'"),
        ([pod(envFrom=[{"secretRef": {"name": "s"}}]), data("Secret", "s", data={"a": "?"})], "not base64"),
        ([pod(env=DOUBLING)], "longer than the limit"),
        ([ALIAS_BOMB], "300,000 values"),
        (["a: " + "[" * 5000], "limit of 60 levels"),
        (["#" * 5_000_001], "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_bad_input_is_refused_with_its_cause(refused, documents, message):
    assert message in refused(*documents)


def test_an_invalid_setting_is_reported_at_its_line_of_the_manifest(refusal):
    files = {"k.yaml": MANIFEST.replace("workingDir: /app", "workingDir: app")}
    assert refusal("kubernetes: k.yaml", files).startswith(
        "k.yaml:25: workdir: 'app' is not a full"
    )


def test_a_chart_is_refused_with_the_command_that_renders_it(tmp_path):
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\ndependencies: []\n")
    for argument in (tmp_path, tmp_path / "Chart.yaml"):
        with pytest.raises(MatrixError, match="Run `helm template"):
            parse_why_argument(str(argument))


def test_the_content_decides_between_compose_and_kubernetes(
    compose, tmp_path, monkeypatch, refusal
):
    monkeypatch.chdir(tmp_path)
    Path("compose.yaml").write_text(MANIFEST)
    Path("k8s.yaml").write_text("services: {a: {image: a}}\nx-note:\n  apiVersion: v1\n")
    assert parse_why_argument("compose.yaml:ocr/app").settings == {
        "kubernetes": "compose.yaml:ocr/app"
    }
    assert parse_why_argument("k8s.yaml").settings == {"compose": "k8s.yaml"}
    assert "is a Kubernetes manifest" in refusal(MANIFEST)


def test_init_takes_the_program_from_the_manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").touch()
    Path("k8s").mkdir()
    Path("k8s/job.json").write_bytes((SAMPLES / "kubectl-cronjob.json").read_bytes())
    spec = yaml.safe_load(render_project_spec("k8s/job.json:cronjob/nightly", None, [], tmp_path))
    assert spec["program"] == "python app.py"
    assert spec["environments"]["nightly"] == {"kubernetes": "k8s/job.json:cronjob/nightly"}
