"""Adds the unversioned libnvrtc.so, which cuDNN 8 opens by that name: link_nvrtc.py FOLDER...

Runtime images and wheels lack it, and `ldd` does not show the need. A FOLDER may be a glob.
"""

from __future__ import annotations

import glob
import sys
from pathlib import Path


def link(patterns: list[str]) -> None:
    for folder in (Path(found) for pattern in patterns for found in glob.glob(pattern)):
        versioned = sorted(library.name for library in folder.glob("libnvrtc.so.*"))
        if versioned and not (folder / "libnvrtc.so").exists():
            (folder / "libnvrtc.so").symlink_to(versioned[0])


if __name__ == "__main__":
    link(sys.argv[1:])
