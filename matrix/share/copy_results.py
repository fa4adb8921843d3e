"""Copies results from one run folder to another, optionally under new names."""

import itertools
import json
import shutil
from collections.abc import Callable
from typing import Any

from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder
from matrix.results.samples import SampleRecord

# The name of a workload and the name of an environment.
SeriesKey = tuple[str, str]


def _name_fields(key: SeriesKey) -> dict[str, Any]:
    return {"workload": key[0], "environment": key[1]}


def copy_results(
    source: RunFolder,
    target: RunFolder,
    names: dict[SeriesKey, SeriesKey],
    clean: Callable[[Any], Any] = lambda tree: tree,
    outputs: bool = True,
    masked: Callable[[EnvironmentFingerprint], EnvironmentFingerprint] = lambda fingerprint: (
        fingerprint
    ),
) -> None:
    """Copies the samples, fingerprints and graphs of each series in `names` to its new name.

    The target's manifest must already list the new names. `clean` is applied to all copied data,
    and `masked` to each fingerprint before that.
    """
    output_files: set[str] = set()
    for sample in source.samples():
        if new := names.get((sample.workload, sample.environment)):
            tree = clean(sample.model_dump(exclude_defaults=True))
            target.append_sample(SampleRecord.model_validate({**tree, **_name_fields(new)}))
            output_files |= {response.body for response in sample.responses or ()}
    shards = dict.fromkeys([None, *(record.shard for record in source.manifest.environments)])
    for (old, new), shard in itertools.product(names.items(), shards):
        fingerprint = source.fingerprint(old[0], old[1], shard)
        if fingerprint.shard != shard or fingerprint == EnvironmentFingerprint(**_name_fields(old)):
            continue
        nodes = clean([list(node) for node in source.graph(fingerprint)])
        graph = target.store_by_hash("graphs", ".json", json.dumps(nodes).encode())
        tree = clean(masked(fingerprint).model_dump())
        target.save_fingerprint(
            EnvironmentFingerprint.model_validate({**tree, **_name_fields(new), "graph": graph})
        )
        output_files.add(fingerprint.outputs or "")
    for path in (source.folder / "outputs" / name for name in output_files):
        if outputs and path.is_file():
            (target.folder / "outputs").mkdir(exist_ok=True)
            shutil.copyfile(path, target.folder / "outputs" / path.name)
    target.save_manifest()
