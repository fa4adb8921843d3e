"""Traces a path in a Docker image back to the file in the build context that was copied there."""

import contextlib
import json
import posixpath
import re
from pathlib import Path

from matrix.spec.scripts import sh
from matrix.spec.scripts.dockerfile_syntax import DockerfileInstruction
from matrix.spec.scripts.script import ParsedScript


def copy_arguments(step: DockerfileInstruction, script: ParsedScript) -> tuple[str, list[str]]:
    """Returns the source stage or image of a COPY or ADD instruction, and its paths."""
    words = [sh.expand_word(word, script) for word, _ in step.words()]
    origin = next((word[7:] for word in words if word.startswith("--from=")), "")
    paths = [word for word in words if not word.startswith("--")]
    if match := re.fullmatch(r'(?:--\S+\s+)*(\[\s*".*\])', step.rest):
        with contextlib.suppress(ValueError):
            paths = list(map(str, json.loads(match[1])))
    return origin, paths


def path_in_image(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder.lstrip("/"), path))


class CopiedFiles:
    """Records the files that a stage's COPY and ADD instructions put into the image."""

    def __init__(self, context: Path) -> None:
        self._context = context
        # Each path in the image and its source. The source is None if it is outside the build
        # context.
        self._copies: list[tuple[str, Path | None]] = []

    def copy(self, step: DockerfileInstruction, script: ParsedScript) -> None:
        origin, paths = copy_arguments(step, script)
        for source in paths[:-1]:
            target = path_in_image(script.folder, paths[-1])
            if origin or source.startswith("<<"):
                self._copies.append((target, None))
                continue
            for path in self._matching(source):
                # Even without a final slash, the target is a folder if the image has a folder
                # there.
                self._copies.append((target, path))
                if not path.is_dir():
                    self._copies.append((posixpath.join(target, path.name), path))

    def _matching(self, source: str) -> list[Path]:
        source = source.lstrip("/")
        if not re.search(r"[*?\[]", source):
            return [self._context / source]
        return sorted(self._context.glob(re.sub(r"\*+", "*", source)))

    def with_mounts(self, step: DockerfileInstruction, script: ParsedScript) -> "CopiedFiles":
        """Returns the files that one RUN instruction sees, including its bind mounts."""
        visible = CopiedFiles(self._context)
        visible._copies = list(self._copies)
        for word, _ in step.words():
            if word.startswith("--mount="):
                mount = dict(
                    part.partition("=")[::2] for part in sh.expand_word(word[8:], script).split(",")
                )
                target = mount.get("target") or mount.get("dst") or mount.get("destination", "")
                source = self._context / (mount.get("source") or mount.get("src", "")).lstrip("/")
                if mount.get("type", "bind") == "bind":
                    visible._copies.append(
                        (path_in_image(script.folder, target), None if "from" in mount else source)
                    )
        return visible

    def source_of(self, path: str) -> Path | None:
        """Returns the file in the build context that `path` was copied from, or None."""
        for target, source in reversed(self._copies):
            if path == target and source is None:
                return None
            if source and f"{path}/".startswith(f"{target.rstrip('/')}/"):
                file = source / path[len(target) :].lstrip("/")
                if file.is_file():
                    return file
        return None
