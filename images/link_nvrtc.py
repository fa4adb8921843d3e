"""Adds the unversioned link libnvrtc.so, because cuDNN 8 opens the library by that name.

    link_nvrtc.py FOLDER...

NVIDIA's runtime images and wheels lack the link, and `ldd` does not show that cuDNN needs it.
A FOLDER may be a glob pattern.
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
