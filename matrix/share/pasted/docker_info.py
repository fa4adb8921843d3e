"""Reads the output of `docker info`: what the daemon runs on, and how it runs containers."""

import re

from matrix.share.pasted.reader import PastedResult, PastedText

_FACT = re.compile(
    r"(Context|Server Version|Storage Driver|Backing Filesystem|Logging Driver|Cgroup Driver"
    r"|Cgroup Version|Runtimes|Default Runtime|containerd version|runc version|Default Isolation"
    r"|Kernel Version|Operating System|OS Version|OSType|Architecture|CPUs|Total Memory): +(.+)"
)
_IDENTIFYING_LINE = re.compile(
    r"(Server Version|Storage Driver|Cgroup Driver|Default Runtime|OSType): .+"
)
_SECURITY = re.compile(
    r"(apparmor|seccomp|selinux|rootless|cgroupns|userns|no-new-privileges)|Profile: (\S+)"
)
_WARNING = re.compile(r"WARNING: (No .* support|.* is disabled)")
_START = re.compile(r"Client:.*|Server:|Containers: \d+")
# Before 19.03 the server's lines were not indented.
_UNINDENTED_LINE = re.compile(
    r"(Client|Server|Containers|Images|Plugins|Swarm|Init Binary|init version|Security Options|Name"
    r"|ID|Docker Root Dir|Debug Mode.*|Registry|Labels|Experimental|Insecure Registries"
    r"|Live Restore Enabled):.*"
)


def _output_line_numbers(paste: PastedText) -> list[int]:
    """Returns the numbers of the lines that belong to `docker info`.

    Lines with counts, names and paths are included so that they are consumed. They say nothing
    about speed, and do not become facts.
    """
    first = next(paste.matches(_FACT))[0]
    start = min(first, next((number for number, _ in paste.matches(_START)), first))
    line_numbers = []
    for number, line in paste.lines.items():
        if number < start:
            continue
        if not (
            line[0].isspace()
            or any(pattern.fullmatch(line) for pattern in (_FACT, _UNINDENTED_LINE, _WARNING))
        ):
            if number > first:
                break
            continue
        line_numbers.append(number)
    return line_numbers


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if not paste.has_match(_IDENTIFYING_LINE) or len(list(paste.matches(_FACT))) < 2:
        return False
    line_numbers, facts = set(_output_line_numbers(paste)), dict[str, str]()
    for number, match in paste.matches(_FACT):
        label, value = match.groups()
        value = " ".join(sorted(value.split())) if label == "Runtimes" else value
        # lscpu has this label too.
        if label == "Architecture" and number not in line_numbers:
            continue
        if facts.setdefault(f"docker.{label}", value) != value:
            raise paste.error(number, f"{label} is given twice. Keep one daemon in each file.")
        line_numbers.add(number)
    options = [match[1] or f"profile={match[2]}" for match in paste.consume_matches(_SECURITY)]
    warnings = [match[1] for match in paste.consume_matches(_WARNING)]
    for label, values in (("Security Options", options), ("Warnings", warnings)):
        if values:
            facts[f"docker.{label}"] = ", ".join(sorted(set(values)))
    pasted.add_listing("docker info", facts)
    paste.consume_lines(line_numbers)
    return True
