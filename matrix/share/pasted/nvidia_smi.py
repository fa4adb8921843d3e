"""Reads the output of nvidia-smi: the table, -q, -L, or --query-gpu as CSV.

Values that describe the current load are ignored.
"""

import re

from matrix.share.pasted.cells import find_header, rows_under
from matrix.share.pasted.reader import PastedResult, PastedText

_VERSION = r"\d+(?:\.\d+)+"
# Since release 610, the driver version is labelled KMD and the CUDA version is labelled UMD.
_BANNER = re.compile(
    rf"\|\s*NVIDIA-SMI \S+\s+(?:Driver|KMD) Version: (?P<driver>{_VERSION})\s+"
    rf"(?:CUDA (?:UMD )?Version: (?:(?P<cuda>{_VERSION})|N/A|ERR!)\s+)?\|"
)
_GPU_ROW = re.compile(
    r"\|\s*\d+\s+(?P<name>\S.*?)\s+(?:(?P<persistence>On|Off)|(?P<driver_model>WDDM|TCC|MCDM)|N/A)"
    r"\s*\|\s*(?:[\dA-Fa-f]+:[\dA-Fa-f:.]+|N/A)\s.*\|"
)
_USAGE_ROW = re.compile(
    r"\|[^|]*/\s*(?:(?P<power_limit_w>\d{1,4})W|N/A|ERR!)\s*\|"
    r"\s*(?:\d+MiB\s*/\s*(?P<memory_mb>\d+)MiB|[^|]*)\s*\|.*\|"
)
_BOX = re.compile(r"[|+].*[|+]|\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}")
_GPU_LIST_LINE = re.compile(r"GPU \d+: (?P<name>.+) \(UUID: .*\)")
_LOG = re.compile(r"=+NVSMI LOG=+")
_LOG_LINE = re.compile(r"(\S.*?)\s+: (.+)")
# For each fact, a pattern for its field in --query-gpu and for its `section/label` in -q.
_FACT_LABELS = {
    "name": r"(gpu_)?name|.*/Product Name",
    "driver": r"(driver|kmd)_version|.*/(Driver|KMD) Version",
    "cuda": r".*/CUDA (UMD )?Version",
    "architecture": r"compute_cap",
    "persistence": r"persistence_mode|.*/Persistence Mode",
    "memory_mb": r"memory\.total|FB Memory Usage/Total",
    "power_limit_w": r"power\.limit|(GPU )?Power Readings/(Current )?Power Limit",
    "max_clock_mhz": r"clocks\.max\.sm|Max Clocks/SM",
}
_NO_VALUE = re.compile(r"\[.*\]|N/A|Deprecated.*|Unknown Error|")
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d+)?)(?: (?:MiB|W|MHz))?")
FactPairs = list[tuple[str, str]]


def _facts_for_label(label: str, value: str) -> FactPairs:
    return [(key, value) for key, labels in _FACT_LABELS.items() if re.fullmatch(labels, label)]


def _from_table(paste: PastedText) -> FactPairs:
    if not (paste.has_match(_BANNER) or paste.has_match(_GPU_ROW)):
        return []
    first = min(number for pattern in (_BANNER, _GPU_ROW) for number, _ in paste.matches(pattern))
    box, start = dict(paste.matches(_BOX)), first
    while start - 1 in box:
        start -= 1
    end = next((n for n in paste.lines if n > first and n not in box), max(paste.lines) + 1)
    lines = filter(
        None,
        [
            paste.consume_single_match(_BANNER),
            *paste.consume_matches(_GPU_ROW),
            *paste.consume_matches(_USAGE_ROW),
        ],
    )
    paste.consume_lines(range(start, end))
    return [(key, value) for match in lines for key, value in match.groupdict().items() if value]


def _from_log(paste: PastedText) -> FactPairs:
    values, section = [], ""
    start = next((number for number, _ in paste.matches(_LOG)), None)
    for number, line in list(paste.lines.items()) if start else ():
        if number < (start or 0):
            continue
        if match := _LOG_LINE.fullmatch(line.strip()[:200]):
            values += _facts_for_label(f"{section}/{match[1]}", match[2])
        elif line.startswith((" ", "GPU ", "=")):
            section = line.strip()
        else:
            break
        paste.consume_lines([number])
    return values


def _is_query(titles: list[str]) -> bool:
    fields = [title.partition(" [")[0] for title in titles]
    return any(_facts_for_label(field, "") for field in fields if field != "name")


def _from_csv(paste: PastedText) -> FactPairs:
    header = find_header(paste, _is_query)
    if not header or header.separator != ",":
        return []
    values, fields = [], [title.partition(" [")[0] for title in header.titles]
    for number, row in rows_under(header, paste).items():
        if len(row) != len(fields):
            break
        values += [
            fact for pair in zip(fields, row, strict=True) for fact in _facts_for_label(*pair)
        ]
        paste.consume_lines([number])
    return values


def _fingerprint_value(key: str, value: str) -> str:
    if key == "persistence":
        return {"Enabled": "On", "Disabled": "Off"}.get(value, value)
    if key not in ("memory_mb", "power_limit_w", "max_clock_mhz"):
        return value
    match = _AMOUNT.fullmatch(value)
    return f"{float(match[1]):.{2 if key == 'power_limit_w' else 0}f}" if match else ""


def read(paste: PastedText, pasted: PastedResult) -> bool:
    listed = [("name", match["name"]) for match in paste.consume_matches(_GPU_LIST_LINE)]
    facts_per_format = [listed, _from_log(paste), _from_csv(paste), _from_table(paste)]
    facts: dict[str, str] = {}
    for values in filter(None, facts_per_format):
        values_by_key: dict[str, list[str]] = {}
        for key, value in values:
            if not _NO_VALUE.fullmatch(value := _fingerprint_value(key, value)):
                values_by_key.setdefault(f"gpu.{key}", []).append(value)
        count = (
            {"gpu.count": str(len(values_by_key["gpu.name"]))}
            if "gpu.name" in values_by_key
            else {}
        )
        facts = (
            {key: ", ".join(dict.fromkeys(key_values)) for key, key_values in values_by_key.items()}
            | count
            | facts
        )
    if "..." in facts.get("gpu.name", ""):
        pasted.notes.append(
            f"{paste.place}: the GPU's name is cut short. `nvidia-smi -L` prints the full name."
        )
    # The facts are optional because each output format omits different facts.
    pasted.add_optional_facts(facts)
    return bool(facts)
