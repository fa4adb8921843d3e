"""Fetches a browser engine's library with npm, whose own configuration names the registry."""

import functools
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from matrix import secrets
from matrix.errors import MatrixError
from matrix.machine.file_set import FileSet, file_set_of, text_hash
from matrix.machine.local import cache_folder
from matrix.spec.settings import Settings

# For each library, its packages and the files of their `dist` folders that a page loads.
_LIBRARIES = {
    "onnxruntime-web": {
        "onnxruntime-web": r"ort\.wasm\.min\.js|ort-wasm(-simd)?(-threaded)?(\.worker)?\.\w+"
    },
    "onnxruntime-web-gpu": {
        "onnxruntime-web": r"ort\.webgpu\.min\.js|ort-wasm[\w-]*\.(jsep|asyncify)\.(wasm|m?js)"
    },
    "tfjs": {"@tensorflow/tfjs": r"tf\.min\.js"},
    "tfjs-wasm": {
        "@tensorflow/tfjs": r"tf\.min\.js",
        "@tensorflow/tfjs-backend-wasm": r"tf-backend-wasm\.js|[\w-]+\.wasm",
    },
}


def pack(package: str, version: str, folder: Path) -> Path:
    """Downloads one package's archive into an empty folder. None of its scripts runs."""
    npm = shutil.which("npm")
    if not npm:
        raise MatrixError(f"{package} comes through npm, which is not on PATH. Install Node.js.")
    command = [npm, "pack", "--ignore-scripts", "--loglevel=error", f"{package}@{version}"]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    archive = next(folder.glob("*.tgz"), None)
    if done.returncode or not archive:
        lines = [re.sub(r"^npm (error|ERR!) ", "", line) for line in done.stderr.splitlines()]
        reason = secrets.without_login(" ".join(lines[:2]).rstrip("."))
        raise MatrixError(
            f"npm cannot fetch {package}@{version} ({reason}). "
            f"`npm view {package} versions` lists the releases."
        )
    return archive


@functools.cache
def _fetched(library: str, version: str, cache: Path) -> FileSet:
    folder = cache / text_hash(repr(_LIBRARIES[library]), version)[:24] / library
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            kept = Path(scratch, library)
            kept.mkdir()
            for package, pattern in _LIBRARIES[library].items():
                path = pack(package, version, Path(scratch))
                with tarfile.open(path) as archive:
                    for member in archive:
                        found = re.fullmatch(f"package/dist/({pattern})", member.name)
                        if found and member.isfile() and (file := archive.extractfile(member)):
                            (kept / found[1]).write_bytes(file.read())
                path.unlink()
            if not any(kept.glob("*.js")):
                raise MatrixError(
                    f"{package} {version} is too old for this device. Use a later one."
                )
            if not folder.is_dir():
                kept.rename(folder)
    return file_set_of(folder)


def browser_library(settings: Settings) -> FileSet:
    device = settings.device.lower()
    if settings.engine == "tfjs":
        library, version = "tfjs" + "-wasm" * (device == "wasm"), settings.tfjs
    else:
        library, version = settings.engine + "-gpu" * (device == "webgpu"), settings.onnxruntime_web
    return _fetched(library, version or "latest", cache_folder("files"))
