"""A daemon over TLS, as in GitLab's Docker-in-Docker, which pulls its base from a mirror."""

import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from matrix.docker_api.address import default_daemon_variables
from matrix.machine.container_streams import ContainerStreams
from matrix.machine.daemon import DockerDaemon
from matrix.machine.daemon_pull import pull_image
from tests.end_to_end import servers
from tests.systems import daemon_smoke, daemons
from tests.systems.daemons import DEFAULT_BASE, daemon_at


@pytest.fixture(scope="module")
def tls(mirror):
    with servers.folder_outside_tmp() as folder, daemons.over_tls(folder, mirror) as variables:
        other = daemons.certificates(folder / "other")
        # As a company's proxy has it set. It says nothing about the daemon.
        bundles = dict.fromkeys(("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), str(other / "ca.pem"))
        yield variables, folder, bundles


def test_a_run_pulls_the_default_base_builds_and_cleans(matrix, tls):
    variables, _, bundles = tls
    proxy = {"https_proxy": f"http://127.0.0.1:{servers.free_port()}", "no_proxy": ""}
    assert not daemon_at(variables).api.images()
    daemon_smoke.own_dockerfile_gets_a_verdict(matrix, {**variables, **bundles, **proxy})
    daemon_smoke.clean_leaves_only_the_base(matrix, variables)


def test_a_stream_carries_much_in_both_directions_at_once(tls):
    daemon, sent = daemon_at(tls[0]), bytes(range(256)) * 2**14
    pull_image(daemon, DEFAULT_BASE)
    container = daemon.client.containers.create(
        DEFAULT_BASE, ["head", "-c", str(len(sent))], stdin_open=True, network_mode="none"
    )
    streams = ContainerStreams(daemon, container.id)
    container.start()
    with ThreadPoolExecutor() as pool:
        pool.submit(streams.write, sent)
        received = b"".join(data for _, data in streams.read())
    streams.close()
    container.remove(force=True)
    assert received == sent


@pytest.mark.parametrize(
    ("replaced", "changes", "cause", "fix"),
    [
        (["ca.pem"], {}, "its certificate was refused", "ca.pem"),
        (["cert.pem", "key.pem"], {}, "client certificate", "cert.pem and key.pem"),
        (["key.pem"], {}, "cert.pem and key.pem in", "DOCKER_CERT_PATH"),
        ([], {"DOCKER_CERT_PATH": "/nonexistent"}, "ca.pem in /nonexistent", "DOCKER_CERT_PATH"),
        ([], {"DOCKER_CERT_PATH": "", "DOCKER_TLS_VERIFY": ""}, "needs TLS", "DOCKER_TLS_VERIFY=1"),
    ],
)
def test_a_wrong_certificate_is_named(tls, tmp_path, replaced, changes, cause, fix):
    variables, folder, _ = tls
    keys = shutil.copytree(folder / "keys", tmp_path / "keys")
    for name in replaced:
        shutil.copy(folder / "other" / name, keys)
    daemon = daemon_at({**variables, "DOCKER_CERT_PATH": str(keys), **changes})
    assert (
        daemon.exists
        and cause in daemon.connection_error.cause
        and fix in daemon.connection_error.fix
    )


def test_a_name_that_the_certificate_lacks(tls):
    address = tls[0]["DOCKER_HOST"].replace("127.0.0.1", "localhost")
    fault = daemon_at({**tls[0], "DOCKER_HOST": address}).connection_error
    assert (
        "localhost" in fault.cause
        and "name that is listed in the daemon's certificate" in fault.fix
    )


def test_an_authority_that_strict_checking_refuses(tls):
    """Python 3.13 checks so by default, and the other tests pass with this authority."""
    variables, folder, _ = tls
    strict = ssl.create_default_context(cafile=folder / "keys/ca.pem")
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    address = ("127.0.0.1", int(variables["DOCKER_HOST"].rpartition(":")[2]))
    with pytest.raises(ssl.SSLCertVerificationError), socket.create_connection(address) as plain:
        strict.wrap_socket(plain, server_hostname="127.0.0.1")
    assert daemon_at(variables).is_reachable


def test_a_wrong_certificate_stops_the_run(matrix, tls):
    variables = {**tls[0], "DOCKER_CERT_PATH": str(tls[1] / "other")}
    [failed] = matrix.run("command: 'true'", env=variables, code=3)["environments"]
    assert "its certificate was refused" in failed["error"]


@pytest.mark.parametrize("trust", ["ca={keys}/ca.pem", "skip-tls-verify=true"])
@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_context_brings_its_certificates(tls, tmp_path, monkeypatch, trust):
    variables, folder, _ = tls
    endpoint = (
        f"host={variables['DOCKER_HOST']},{trust},cert={{keys}}/cert.pem,key={{keys}}/key.pem"
    )
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    create = ["docker", "context", "create", "far", "--docker"]
    subprocess.run([*create, endpoint.format(keys=folder / "keys")], check=True)
    monkeypatch.setenv("DOCKER_CONTEXT", "far")
    assert default_daemon_variables()["DOCKER_HOST"] == variables["DOCKER_HOST"]
    assert DockerDaemon().connection_error is None


@pytest.mark.slow
def test_everything(matrix, tls):
    daemon_smoke.everything(matrix, tls[0])
