"""A replay in words: what it would run, and what it found."""

from matrix.report import words
from matrix.report.text import columns, labelled, printable
from matrix.results.run import Run
from matrix.share.replay_plan import Replay
from matrix.share.reproduction import Replayed, StatedGap

_SCRIPT_LINES = 60
_ANSWERS = {True: "holds", False: "does not hold", None: "undecided"}


def _indented(lines: list[str]) -> str:
    return "\n".join(f"    {printable(line.expandtabs())}" for line in lines)


def plan_text(replay: Replay, original: Run, findings: list[str]) -> str:
    parts = ["\n".join(labelled("Found", findings[:10]))]
    parts.append(f"It would build and run this spec:\n\n{_indented(replay.spec.splitlines())}")
    for name in replay.scripts:
        lines = (original.folder / name).read_text("utf-8", errors="replace").splitlines()
        more = len(lines) - _SCRIPT_LINES
        rest = [f"... and {more} more lines: unzip the bundle to read them"] if more > 0 else []
        parts.append(f"With {printable(name)}:\n\n{_indented(lines[:_SCRIPT_LINES] + rest)}")
    parts += [
        "\n".join(labelled("Note", replay.notes)),
        "\n".join(labelled("Lacks", replay.missing)),
    ]
    return "\n\n".join(filter(None, parts))


def _standing(finding: StatedGap | None) -> str:
    if not finding:
        return "not compared"
    size = f", {words.span(finding.ratio, finding.low, finding.high)}" if finding.ratio else ""
    return finding.verdict + size + (", outputs differ" if finding.outputs == "differ" else "")


def outcome_text(replayed: Replayed) -> str:
    several = len({item.workload for item in replayed.reproductions}) > 1
    rows = [
        [
            item.candidate + (f" on {item.workload}" if several else ""),
            *(_standing(item.there), _standing(item.here)),
            _ANSWERS[item.holds]
            + (", at another size" if item.holds and not item.same_size else ""),
        ]
        for item in replayed.reproductions
    ]
    closing = {
        True: "The finding holds here.",
        False: "The finding does not hold here.",
        None: "This replay cannot say whether the finding holds here.",
    }[replayed.holds]
    parts = [
        columns(["environment", "in the bundle", "here", ""], rows) if rows else "",
        "\n".join(labelled("Warning", replayed.warnings)),
        closing if rows else "The bundle compared nothing, so there is no finding to check.",
    ]
    return "\n\n".join(filter(None, parts))
