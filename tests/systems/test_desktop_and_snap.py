"""Real daemons that describe themselves as Docker Desktop and Ubuntu's snap do."""

import base64
from pathlib import Path

import pytest

from matrix.provision import network
from matrix.requirements import FIND_LINKS_PREFIX
from tests.end_to_end import servers
from tests.systems import daemon_smoke, daemons

THERE = "host.docker.internal"


@pytest.mark.parametrize(
    ("proxy", "in_a_build"),
    [
        ("http://127.0.0.1:7890", f"http://{THERE}:7890"),
        ("localhost:3128", f"{THERE}:3128"),
        ("socks5://me:word@[::1]:1080/", f"socks5://me:word@{THERE}:1080/"),
        ("http://localhost:word@LOCALHOST:3128", f"http://localhost:word@{THERE}:3128"),
        ("http://localhost.example:3128", "http://localhost.example:3128"),
        ("http://proxy.example/localhost", "http://proxy.example/localhost"),
    ],
)
def test_a_proxy_on_loopback_gets_the_name_that_a_desktop_has_for_it(
    monkeypatch, proxy, in_a_build
):
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("no_proxy", "localhost,.example")
    assert network.proxy_arguments()["https_proxy"] == proxy
    rerouted = network.proxy_arguments(THERE)
    assert rerouted["HTTPS_PROXY"] == in_a_build
    assert rerouted["no_proxy"] == f"localhost,.example,{THERE}"


@pytest.mark.slow
def test_a_desktops_build_reaches_an_index_on_loopback(matrix, mirror):
    """The index is where only that name leads, so a build that asks its own loopback fails."""
    with servers.folder_outside_tmp() as folder:
        (folder / "os-release").write_text('PRETTY_NAME="Docker Desktop"\n')
        (folder / "hosts").write_text(f"127.0.0.2 {THERE}\n{Path('/etc/hosts').read_text()}")
        mounts = (f"mount --bind {folder}/{name} /etc/{name}" for name in ("os-release", "hosts"))
        with daemons.behind_mirror(folder, mirror, daemons.in_own_mounts(*mounts)) as variables:
            image = daemon_smoke.built_from_a_private_index(matrix, variables, "127.0.0.2")
            assert daemons.daemon_at(variables).find_image(image)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("root", "no_new_privileges"), [("/var/snap/docker", 0), ("/var/snappy", 1)]
)
def test_only_the_snaps_containers_may_gain_privileges(matrix, mirror, root, no_new_privileges):
    with servers.folder_outside_tmp() as folder:
        # Its own /var, with the folder of its socket put back.
        prefix = daemons.in_own_mounts(
            f"mount --bind {folder} /mnt",
            "mount -t tmpfs none /var",
            f"mkdir -p {folder} {root} /mnt/root",
            "ln -s /run /var/run",
            f"mount --bind /mnt {folder}",
            f"mount --bind /mnt/root {root}",
        )
        with daemons.behind_mirror(folder, mirror, prefix, [f"--data-root={root}"]) as variables:
            check = f'grep -q "NoNewPrivs:.{no_new_privileges}" /proc/self/status'
            spec = f"image: {daemons.DEFAULT_BASE}\ninterpreter: python3\nmetric: first\ncommand: {check}"
            assert matrix.run(spec, env=variables)["environments"][0]["status"] == "ok"


def test_so_do_indexes_and_pages_of_links():
    own = (
        "http://localhost:1/simple",
        f"{FIND_LINKS_PREFIX}https://a.example/",
        f"{FIND_LINKS_PREFIX}http://127.0.0.1:2/",
    )
    script = base64.b64decode(network.build_arguments(own, THERE)["ftp_proxy"].partition(":")[2])
    assert f"http://{THERE}:1/simple" in script.decode()
    assert f"UV_FIND_LINKS=https://a.example/,http://{THERE}:2/" in script.decode()
