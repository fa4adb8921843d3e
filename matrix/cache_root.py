"""Locates the cache of the local machine."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    root = os.environ.get("MATRIX_CACHE") or platformdirs.user_cache_dir("repro-matrix")
    return Path(root).absolute()
