import pytest

from matrix.catalogue import default_base_image
from tests.end_to_end import servers
from tests.systems import daemons

pytest.register_assert_rewrite("tests.systems.daemon_smoke")


@pytest.fixture(scope="session")
def base_image(docker):
    if not docker.images.list(default_base_image()):
        docker.images.pull(default_base_image())
    return docker.images.get(default_base_image())


@pytest.fixture(scope="session")
def mirror(needs, base_image):
    programs = ("dockerd", "docker-registry", "openssl")
    needs(servers.as_root_with(*programs), f"root and {', '.join(programs)}")
    with daemons.mirror(base_image) as registry:
        yield registry
