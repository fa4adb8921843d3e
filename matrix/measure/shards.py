"""Splits a spec's environments into shards that can run on any machine, in any order."""

import re

from matrix.errors import MatrixError
from matrix.provision.plan import ResolvedEnvironment
from matrix.results.run_folder import RunFolder


def parse_shard(text: str) -> tuple[int, int]:
    """Returns I and N from the `I/N` of --shard."""
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise MatrixError(f"--shard {text}: write I/N with I from 1 to N, such as 2/3.")
    return int(match[1]), int(match[2])


def split_into_shards(
    planned: list[ResolvedEnvironment], baseline: str, count: int
) -> dict[str, int]:
    """Returns the shard number of each candidate. Candidates that share a build share a shard."""
    baseline_key = next(
        resolved.build.key for resolved in planned if resolved.environment.name == baseline
    )
    groups: dict[tuple[str, str], list[str]] = {}
    for resolved in planned:
        name, key = resolved.environment.name, resolved.build.key
        if name != baseline:
            # Every shard has the baseline's build anyway, and the host launcher builds nothing.
            # Settings with a conflict cannot be built, so they have no build to share.
            can_go_anywhere = (
                key == baseline_key or resolved.build.conflict or not resolved.build.is_needed
            )
            groups.setdefault((key, name if can_go_anywhere else ""), []).append(name)
    sizes = dict.fromkeys(range(1, count + 1), 0)
    shards: dict[str, int] = {}
    for names in sorted(groups.values(), key=len, reverse=True):
        emptiest = min(sizes, key=sizes.__getitem__)
        sizes[emptiest] += len(names)
        shards |= dict.fromkeys(names, emptiest)
    return shards


def assign_shards(
    run: RunFolder, planned: list[ResolvedEnvironment], shard: int | None, count: int | None
) -> None:
    """Records each environment's shard in the manifest. A resumed run must keep its shard."""
    manifest = run.manifest
    if manifest.shard and (manifest.shard, manifest.shards) != (shard, count):
        raise MatrixError(
            f"{run.folder} is shard {manifest.shard}/{manifest.shards}. Add --shard "
            f"{manifest.shard}/{manifest.shards}."
        )
    if count:
        shards = split_into_shards(planned, manifest.baseline, count)
        manifest.shard, manifest.shards = shard, count
        for record in manifest.environments:
            record.shard = shards.get(record.name)
        run.save_manifest()
