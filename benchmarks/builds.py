"""Times cold builds of twelve wheel environments, against a plain pip Dockerfile for each.

Both kinds of build start from a new layer over the base image, so nothing that they build is
cached.
"""

import io
import itertools
import time
import uuid
from typing import Any

from benchmarks.harness import matrix, options, scratch
from matrix.catalogue import default_base_image
from matrix.machine.lookup import default_daemon
from matrix.provision import network

AXES = {
    "onnxruntime": ["1.20.1", "1.21.0", "1.22.0", "1.23.2"],
    "opencv": ["4.10.0", "4.11.0", "4.12.0"],
}
PLAIN = """FROM {base}
RUN python3 -m venv /env && /env/bin/pip install onnxruntime=={0} 'opencv-python-headless=={1}.*'
"""


def build(client: Any, dockerfile: str, **more: Any) -> str:
    image, _ = client.images.build(
        fileobj=io.BytesIO(dockerfile.encode()), network_mode="host", rm=True, **more
    )
    return str(image.id)


def main() -> None:
    options(__doc__)
    client, base = default_daemon().client, f"cold:{uuid.uuid4().hex[:8]}"
    # Plain pip must be given the index settings that matrix finds by itself.
    reach = "".join(
        f"ENV {k}={v!r}\n" for k, v in network.installer_variables().items() if k.startswith("PIP_")
    )
    build(client, f"FROM {default_base_image()}\nRUN echo {base} >/cold", tag=base)
    with scratch() as folder:
        ran = matrix(folder, "build", {"model": "builtin:stem", "base": base, "matrix": AXES})
    images = [item["image"] for item in ran.result["environments"]]
    trusting = f"{base}\nCOPY --from={images[0]} /opt/matrix/ca.pem /ca.pem\n{reach}"
    trusting += "ENV PIP_CERT=/ca.pem" if network.ca_bundle() else ""
    began = time.perf_counter()
    images += [
        build(client, PLAIN.format(*row, base=trusting))
        for row in itertools.product(*AXES.values())
    ]
    plain = time.perf_counter() - began
    print(f"matrix {ran.seconds:.0f} s, pip {plain:.0f} s: {ran.seconds / plain:.2f} of the time")
    for image in (*images, base):
        client.images.remove(image, force=True)


if __name__ == "__main__":
    main()
