"""Installs conda packages into a prefix.

conda_install.py PREFIX CHANNEL[,CHANNEL] SPEC...
"""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, channels: str, specs: "list[str]") -> None:
    # An image build has no GPU, so tell the solver that the driver is new enough for any toolkit.
    os.environ.setdefault("CONDA_OVERRIDE_CUDA", "99.0")
    mirror = os.environ.get("MATRIX_CONDA_CHANNEL") or "conda-forge"
    sources = [mirror if name == "conda-forge" else name for name in channels.split(",")]
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve(sources, specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)
    for record in records:
        print(f" + {record.name.normalized}={record.version}={record.build}")


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2], sys.argv[3:]))
    # rattler's threads can crash the interpreter while it shuts down.
    sys.stdout.flush()
    os._exit(0)
