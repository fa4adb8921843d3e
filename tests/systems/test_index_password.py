"""A build logs in to an index, and the image keeps nothing of it."""

import pytest

from tests.systems import daemon_smoke, private_index


def test_it_is_not_in_the_history(matrix, docker, base_image):
    image = daemon_smoke.built_from_a_private_index(matrix, {})
    assert not private_index.in_history(docker.api, image)
    docker.api.remove_image(image)


@pytest.mark.slow
def test_it_is_in_no_layer(matrix, docker, base_image):
    image = daemon_smoke.built_from_a_private_index(matrix, {})
    assert not private_index.in_layers(docker.api, image)
    docker.api.remove_image(image)


@pytest.mark.slow
def test_the_search_finds_one_that_a_dockerfile_declares(matrix, docker, base_image):
    matrix.write("Dockerfile", f"FROM {base_image.tags[0]}\nARG LOGIN\nRUN true\n")
    spec = f"dockerfile: {{path: Dockerfile, args: {{LOGIN: '{private_index.LOGIN}'}}}}\ncommand: 'true'"
    image = matrix.json("build", matrix.write("spec.yaml", spec))["environments"][0]["image"]
    assert private_index.in_history(docker.api, image)
    assert private_index.in_layers(docker.api, image)
    docker.api.remove_image(image)
