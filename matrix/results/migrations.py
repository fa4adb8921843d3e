"""Converts data from an earlier release to the current shape, while a run folder is read.

Nothing here changes a file. A field that was only added needs no migration, because its default
applies. `tests/samples` keeps what earlier releases wrote.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.results.manifest import RunManifest
from matrix.results.samples import LaunchIndex
from matrix.spec.flat_settings import remember_secrets
from matrix.spec.load import with_original_input_generator


def migrate_spec(document: Any) -> Any:
    """Returns the content of a run folder's spec.yaml as this release would have stored it."""
    environments = document.get("environments") if isinstance(document, dict) else None
    # An earlier release stored the credentials in a command as plain text. Remembering them here
    # hides them wherever the spec is shown or copied.
    for settings in environments.values() if isinstance(environments, dict) else ():
        for key, value in settings.items() if isinstance(settings, dict) else ():
            remember_secrets(key, value)
    return with_original_input_generator(document)


def _reported_launches(folder: Path) -> Iterator[tuple[str, str, int]]:
    """Yields each workload and environment in summary.json, with its number of launches."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        for measurement in json.loads((folder / "summary.json").read_bytes())["measurements"]:
            yield (
                str(measurement["workload"]),
                str(measurement["environment"]),
                int(measurement["launches"]),
            )


def migrate_sample_count(
    folder: Path, manifest: RunManifest, launches: LaunchIndex, count: int, has_torn_sample: bool
) -> str | None:
    """Sets `manifest.samples` to `count` if an earlier release stored no sample count.

    Such a count cannot reveal lost samples. The function therefore checks other evidence, and
    returns what is wrong with samples.jsonl, or None.
    """
    if manifest.samples is not None:
        return None
    manifest.samples = count
    for workload, name, reported in _reported_launches(folder):
        if (remaining := len(launches.completed(workload, name))) < reported:
            return f"has {remaining} of the {reported} launches of {name}"
    return "is cut short" if has_torn_sample and not manifest.interrupted else None
