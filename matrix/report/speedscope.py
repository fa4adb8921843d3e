"""Writes the sampled Python stacks of a run in speedscope's file format."""

import json
from collections import defaultdict

from matrix.compare.series import ResultSeries
from matrix.compare.summary import Summary
from matrix.probes.stacks import StackProbe
from matrix.report.masking import ValueMasker
from matrix.results.run_folder import RunFolder

SPEEDSCOPE_FILE = "stacks.speedscope.json"
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_OUTSIDE = ("(no Python stack)", "", 0)


def render_speedscope(run: RunFolder, summary: Summary, mask: ValueMasker) -> str | None:
    """Returns a file with one profile for each sampled environment, or None if there are none.

    The weights are milliseconds per frame, per request or per phase, as in the reports.
    """
    whole_ms = {
        (comparison.workload, name, sampled.phase): ms
        for comparison in summary.comparisons
        if (sampled := comparison.sampled)
        for name, ms in (
            (comparison.baseline, sampled.baseline),
            (comparison.candidate, sampled.candidate),
        )
    }
    frames: dict[tuple[str, str, int], int] = {}
    profiles = []
    for (workload, name, phase), ms in whole_ms.items():
        launches = StackProbe().usable_profiles(ResultSeries(run, workload, name), phase)
        weights: dict[tuple[int, ...], float] = defaultdict(float)
        for launch in launches:
            keys = [(frame.name, frame.file, frame.line) for frame in launch.frames]
            scale = ms / launch.samples / len(launches)
            for stack, count in launch.stacks():
                named = [keys[index] for index in stack] or [_OUTSIDE]
                weights[tuple(frames.setdefault(key, len(frames)) for key in named)] += (
                    count * scale
                )
        profiles.append(
            {
                "type": "sampled",
                "name": ", ".join(filter(None, [mask.mask_name(name), workload, phase])),
                "unit": "milliseconds",
                "startValue": 0,
                "endValue": ms,
                "samples": sorted(weights),
                "weights": [weights[stack] for stack in sorted(weights)],
            }
        )
    shared = [
        {"name": mask.mask_text(name), "file": mask.mask_text(file), "line": line}
        for name, file, line in frames
    ]
    document = {"$schema": _SCHEMA, "shared": {"frames": shared}, "profiles": profiles}
    return json.dumps(document, separators=(",", ":")) if profiles else None
