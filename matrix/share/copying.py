"""Copies one environment's results from run to run, under other names if need be."""

import itertools
import json
import shutil
from collections.abc import Callable
from typing import Any

from matrix.results.manifest import Description
from matrix.results.run import Run
from matrix.results.samples import Sample

# A workload and an environment.
Key = tuple[str, str]


def _renamed(key: Key) -> dict[str, Any]:
    return {"workload": key[0], "environment": key[1]}


def copy_results(
    source: Run,
    target: Run,
    names: dict[Key, Key],
    clean: Callable[[Any], Any] = lambda tree: tree,
    outputs: bool = True,
    masked: Callable[[Description], Description] = lambda description: description,
) -> None:
    """The target's manifest must already list the new names."""
    for sample in source.samples():
        if new := names.get((sample.workload, sample.environment)):
            tree = clean(sample.model_dump(exclude_defaults=True))
            target.append(Sample.model_validate({**tree, **_renamed(new)}))
    shards = dict.fromkeys([None, *(record.shard for record in source.manifest.environments)])
    for (old, new), shard in itertools.product(names.items(), shards):
        description = source.description(old[0], old[1], shard)
        if description.shard != shard or description == Description(**_renamed(old)):
            continue
        nodes = clean([list(node) for node in source.graph(description)])
        graph = target.store("graphs", ".json", json.dumps(nodes).encode())
        tree = clean(masked(description).model_dump())
        target.describe(Description.model_validate({**tree, **_renamed(new), "graph": graph}))
        tensors = source.folder / "outputs" / (description.outputs or "")
        if outputs and tensors.is_file():
            (target.folder / "outputs").mkdir(exist_ok=True)
            shutil.copyfile(tensors, target.folder / "outputs" / tensors.name)
    target.save_manifest()
