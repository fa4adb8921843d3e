"""Reads the English output of lscpu, either flat or in the sections that it prints to a
terminal.
"""

import re

from matrix.share.pasted.reader import PastedResult, PastedText

_LABEL = re.compile(
    r"Architecture|CPU op-mode\(s\)|Address sizes|Byte Order|CPU\(s\)|O(n|ff)-line CPU\(s\) list"
    r"|(BIOS )?(Vendor ID|Model name|CPU family)|Model|Stepping|Flags|Frequency boost|BogoMIPS"
    r"|(Thread|Core|Socket|Book)\(s\) per \w+|(Socket|Cluster|Book|Drawer)\(s\)|CPU.* MHz"
    r"|Virtualization( type| features)?|Hypervisor vendor|L\d[di]?( cache)?|Caches( \(.*\))?"
    r"|NUMA( node\(s\)| node\d+ CPU\(s\))?|Vulnerabilit(ies|y .+)"
)
_LINE = re.compile(r"(\s*)([^\s:][^:]{0,60}):(?:\s+|$)(.*)")
_MIN_LABELS = 3
# These values depend on the current clock speed, so they are ignored.
_TRANSIENT_LABEL = re.compile(r"BogoMIPS|CPU MHz|CPU\(s\) scaling MHz")
# The keys that a fingerprint uses for the same facts, and the CPU flags that a fingerprint keeps.
_FINGERPRINT_KEYS = {
    "Architecture": "cpu.architecture",
    "Model name": "cpu.model",
    "CPU(s)": "cpu.count",
}
_FEATURES = re.compile(r"sse4_\d|avx\w*|fma|f16c|amx\w*|asimd\w*|neon|sve\w*|bf16|i8mm")
# A label, the column at which its value starts, and its lines by number.
Entry = tuple[str, int, dict[int, str]]


def _entries(paste: PastedText) -> list[Entry]:
    """Returns the entries in runs of several lscpu labels, as `docker info` has
    Architecture too.
    """
    runs: list[list[Entry]] = [[]]
    # The indentation of the `Vulnerabilities` heading. Labels under that heading lack the word
    # `Vulnerability` that the flat form has.
    vulnerabilities_indent: int | None = None
    for number, line in paste.lines.items():
        run, match = runs[-1], _LINE.fullmatch(line)
        column = run[-1][1] if run else 0
        if column and line[:column].isspace():
            run[-1][2][number] = line
        elif (
            match and vulnerabilities_indent is not None and len(match[1]) > vulnerabilities_indent
        ):
            run.append((f"Vulnerability {match[2]}", match.start(3), {number: line}))
        elif match and _LABEL.fullmatch(match[2]):
            vulnerabilities_indent = len(match[1]) if match[2] == "Vulnerabilities" else None
            label = re.sub(r"^(L\d[di]?)$", r"\1 cache", match[2])
            run.append((label, match.start(3), {number: line}))
        elif run and not (match and column == match.start(3)):
            runs.append([])
            vulnerabilities_indent = None
    return [entry for run in runs if len(run) >= _MIN_LABELS for entry in run]


def _hard_wrap_width(entries: list[Entry]) -> int | None:
    """Returns the terminal's width if lscpu wrapped values in the middle of words, or else None."""
    widths = [len(line) for _, _, lines in entries for line in list(lines.values())[:-1]]
    return max(widths) if len(widths) > 2 and max(widths) - min(widths) <= 1 else None


def _value(entry: Entry, width: int | None) -> str:
    _, column, lines = entry
    parts = (line[column:] + ("" if len(line) == width else " ") for line in lines.values())
    return " ".join("".join(parts).split())


def read(paste: PastedText, pasted: PastedResult) -> bool:
    entries = _entries(paste)
    if not any(label in _FINGERPRINT_KEYS for label, _, _ in entries):
        return False
    width, values = _hard_wrap_width(entries), dict[str, list[str]]()
    for entry in entries:
        label, _, lines = entry
        paste.consume_lines(lines)
        if (value := _value(entry, width)) and not _TRANSIENT_LABEL.fullmatch(label):
            values.setdefault(label, []).append(value)
            if label in ("Architecture", "CPU(s)") and value != values[label][0]:
                raise paste.error(
                    min(lines), "this is a second machine. Keep one machine in each file."
                )
    flags = sorted(set(" ".join(values.pop("Flags", [])).split()))
    # A processor with big and little cores has a model name for each.
    facts = {
        _FINGERPRINT_KEYS.get(label, f"lscpu.{label}"): ", ".join(dict.fromkeys(label_values))
        for label, label_values in values.items()
    }
    if flags:
        facts["cpu.features"] = " ".join(filter(_FEATURES.fullmatch, flags))
        facts["lscpu.Other flags"] = " ".join(
            flag for flag in flags if not _FEATURES.fullmatch(flag)
        )
    pasted.add_listing("lscpu", facts)
    return True
