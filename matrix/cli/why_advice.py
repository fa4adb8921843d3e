"""Writes the next steps of `matrix why` that depend on the command line that the user typed."""

import shlex
from collections.abc import Iterator

from matrix.cli.work_options import WorkArguments
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.why_arguments import COMMIT_PREFIX
from matrix.report import words
from matrix.report.sections import ReportLine
from matrix.spec.flat_settings import redact_tree
from matrix.spec.load import Spec


def _work_words(work: WorkArguments, shared: list[str]) -> list[str]:
    """Returns the options and the program that give another command the same work."""
    options = [
        *(("--set", setting) for setting in shared),
        *(("--request", request) for request in work.requests or ()),
        ("--model", work.model),
        ("--frame", work.frame),
        ("--concurrency", work.concurrency),
        ("--rate", work.rate),
    ]
    return [
        *(word for flag, value in options if value for word in (flag, str(value))),
        *["--allow-writes"] * work.allow_writes,
        *["--allow-network"] * work.allow_network,
        *(["--", *work.program] if work.program else []),
    ]


def _commit_range(spec: Spec, arguments: tuple[str, str]) -> str | None:
    """Returns OLDER..NEWER if both arguments name a commit, and None otherwise."""
    first, second = (environment.commit for environment in spec.environments)
    if not (first and second and all(text.lower().startswith(COMMIT_PREFIX) for text in arguments)):
        return None
    refs = [text[len(COMMIT_PREFIX) :] for text in arguments]
    is_reversed = first.export.repository.is_ancestor(second.export.commit, first.export.commit)
    return "..".join(reversed(refs) if is_reversed else refs)


def command_line_advice(
    explanation: Explanation,
    spec: Spec,
    arguments: tuple[str, str],
    work: WorkArguments,
    shared: list[str],
) -> Iterator[ReportLine]:
    """Yields the advice. `arguments` are FAST and SLOW, and `shared` holds the values of --set."""
    suspected = (*explanation.causes, *explanation.unresolved)
    if any("git" in tested.settings for tested in suspected) and (
        ends := _commit_range(spec, arguments)
    ):
        outputs = ["--outputs"] * (not explanation.followed_speed)
        command = ["matrix", "bisect", "--git", ends, *outputs, *_work_words(work, shared)]
        yield ReportLine("To find the commit:", code=shlex.join(redact_tree(command)))
    if explanation.followed_speed and explanation.gap.verdict == "faster":
        better = words.direction(explanation.metric, "faster")
        yield ReportLine(
            f"The second environment is {better}, and `why` expects it first. "
            "Swap the two arguments to see the gap from the other side."
        )
