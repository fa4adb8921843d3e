"""Looks at a run from outside while it goes on."""

from pathlib import Path


def runner_processes(mark):
    return marked_processes(mark, command=b"runner.pyz")


def marked_processes(mark, command=b""):
    """Those whose environment holds the mark, in a container or not."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if (
                command in (path / "cmdline").read_bytes()
                and mark.encode() in (path / "environ").read_bytes()
            ):
                found.append(path.name)
        except OSError:
            continue
    return found


def count(folder, text):
    samples = folder / "samples.jsonl"
    return samples.read_text().count(text) if samples.exists() else 0
