"""Puts a simulated GPU on this machine. It shows what matrix does with a GPU's answers, no more."""

import json
import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
SETUP = FOLDER / "runtimes.py"


def card(name, driver, architecture, number=0, **others):
    digit = str(number)
    uuid = "-".join(digit * count for count in (8, 4, 4, 4, 12))
    fields = {
        "name": name,
        "driver_version": driver,
        "compute_cap": architecture,
        "uuid": f"GPU-{uuid}",
    }
    return {name: value for name, value in {**fields, **others}.items() if value}


TWO_CARDS = [card("Simulated A", "580.1", "8.0"), card("Simulated B", "580.1", "6.0", 1)]


def with_nvidia_smi(folder, cards):
    """The variables under which nvidia-smi reports these cards."""
    program = folder / "nvidia-smi"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{FOLDER / "nvidia_smi.py"}" "$@"\n')
    program.chmod(0o755)
    return {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "SIMULATED_CARDS": json.dumps(cards),
    }


def compile_driver(folder):
    library = folder / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", FOLDER / "driver.c", "-o", library], check=True)
    (folder / "libnvidia-ml.so.1").symlink_to(library.name)
    return library


def with_gpu(folder):
    compile_driver(folder)
    (folder / "memory").mkdir()
    variables = {"LD_LIBRARY_PATH": str(folder), "SIMULATED_MEMORY": str(folder / "memory")}
    return {**with_nvidia_smi(folder, TWO_CARDS), **variables}
