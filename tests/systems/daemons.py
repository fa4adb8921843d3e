"""Private daemons of several kinds, and the registry that they pull from."""

import contextlib
import hashlib
import io
import json
import os
import subprocess
import tarfile

import requests

from matrix.machine.daemon import DockerDaemon
from tests.end_to_end import servers

DEFAULT_BASE = "python:3.11-slim-bookworm"
_OCI = "application/vnd.oci.image"


def variables_for(address, **more):
    """With no base of the tests' own, and nothing of another daemon's."""
    unset = ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "MATRIX_BASE")
    return {**dict.fromkeys(unset, ""), "DOCKER_HOST": address, **more}


def daemon_at(variables):
    return DockerDaemon(lambda: variables)


def certificates(folder):
    """As Docker's instructions make them: ca.pem, a client's pair, and a pair for 127.0.0.1."""
    folder.mkdir()

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    openssl(f"{new} -subj /CN={folder.name} -keyout ca-key.pem -out ca.pem")
    signed = f"{new} -CA ca.pem -CAkey ca-key.pem -addext basicConstraints=CA:FALSE"
    openssl(f"{signed} -subj /CN=client -keyout key.pem -out cert.pem")
    names = "-subj /CN=server -addext subjectAltName=IP:127.0.0.1"
    openssl(f"{signed} {names} -keyout server-key.pem -out server.pem")
    return folder


def publish(image, registry, name):
    """As `docker push` does, but without the time that it takes to compress."""
    repository, _, tag = name.partition(":")
    url = f"http://{registry}/v2/{repository}"
    session = requests.Session()
    session.trust_env = False

    def upload(data, kind):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        place = session.post(f"{url}/blobs/uploads/").headers["Location"]
        session.put(place, data, params={"digest": digest}).raise_for_status()
        packing = "+gzip" if data.startswith(b"\x1f\x8b") else ""
        return {"mediaType": f"{_OCI}.{kind}{packing}", "digest": digest, "size": len(data)}

    with tarfile.open(fileobj=io.BytesIO(b"".join(image.save()))) as saved:
        [parts] = json.load(saved.extractfile("manifest.json"))
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": upload(saved.extractfile(parts["Config"]).read(), "config.v1+json"),
            "layers": [
                upload(saved.extractfile(layer).read(), "layer.v1.tar") for layer in parts["Layers"]
            ],
        }
    kind = {"Content-Type": manifest["mediaType"]}
    session.put(f"{url}/manifests/{tag}", json.dumps(manifest), headers=kind).raise_for_status()


def without_a_way_out():
    """A prefix for a daemon: what its mirror lacks, it cannot ask of any other registry."""
    return ["env", f"HTTPS_PROXY=http://127.0.0.1:{servers.free_port()}"]


@contextlib.contextmanager
def mirror(image):
    """A registry that has the image under the default base's name."""
    with servers.folder_outside_tmp() as folder, servers.registry(folder) as registry:
        publish(image, registry, f"library/{DEFAULT_BASE}")
        yield registry


@contextlib.contextmanager
def behind_mirror(folder, registry, prefix=(), options=()):
    """An empty daemon. Gives the variables that reach it."""
    options = [f"--registry-mirror=http://{registry}", *options]
    with servers.dockerd(folder, [*prefix, *without_a_way_out()], options):
        yield variables_for(f"unix://{folder}/docker.sock")


@contextlib.contextmanager
def over_tls(folder, registry):
    keys, address = certificates(folder / "keys"), f"tcp://127.0.0.1:{servers.free_port()}"
    options = [f"--host={address}", "--tlsverify", f"--tlscacert={keys}/ca.pem"]
    options += [f"--tlscert={keys}/server.pem", f"--tlskey={keys}/server-key.pem"]
    with behind_mirror(folder, registry, options=options):
        servers.wait_for(lambda: servers.listens(int(address.rpartition(":")[2])))
        yield variables_for(address, DOCKER_TLS_VERIFY="1", DOCKER_CERT_PATH=str(keys))


def in_own_mounts(*commands):
    """A prefix that runs these first, in a mount namespace that nothing else sees."""
    return ["unshare", "--mount", "sh", "-ec", "; ".join([*commands, 'exec "$@"']), "sh"]


def as_an_ordinary_user(folder):
    """A prefix. The account, its ids and its /run exist only for what it starts."""
    uid, home, run = 4321, folder / "home", folder / "run"
    for path in (folder, home, run):
        path.mkdir(exist_ok=True)
        os.chown(path, uid, uid)
    files = {
        "passwd": f"root:x:0:0::/root:/bin/sh\nordinary:x:{uid}:{uid}::{home}:/bin/sh\n",
        "subuid": "ordinary:500000:65536\n",
        "subgid": "ordinary:500000:65536\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return [
        *in_own_mounts(
            *(f"mount --bind {folder}/{name} /etc/{name}" for name in files),
            "mount -t tmpfs -o mode=755 none /run",
            # As udev leaves it on a desktop.
            "mount -t tmpfs -o mode=755 none /dev/net",
            "mknod -m 666 /dev/net/tun c 10 200",
        ),
        *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"),
        *("env", f"HOME={home}", "USER=ordinary", f"XDG_RUNTIME_DIR={run}"),
    ]
