"""Reads the output of `python -m torch.utils.collect_env`. lscpu.py reads its `CPU:` section."""

import re

from packaging.utils import canonicalize_name

from matrix.share.pasted import conda_list
from matrix.share.pasted.reader import PastedResult, PastedText
from matrix.spec.package_rows import PackageRow

_IDENTIFYING_LINE = re.compile(r"PyTorch version\s*: .*|Versions of relevant libraries:?")
_FACT_LINE = re.compile(
    r"(PyTorch version|Is debug build|\w+ used to build PyTorch|OS|Python platform|Is \w+ available"
    r"|(?:GCC|Clang|CMake|Libc|Python|Nvidia driver|cuDNN|\w+ runtime|Intel GPU driver) version"
    r"|CUDA_MODULE_LOADING set to|GPU models and configuration|Caching allocator config)\s*:(.*)"
)
_GPU = re.compile(r"(?:GPU models and configuration\s*: *)?GPU \d+: (.+)")
_CUDNN = re.compile(r"(?:/|[A-Z]:\\).*[/\\]((?:lib)?cudnn[^/\\]*)")
_PIP = re.compile(r"\[pip3?\] ([A-Za-z\d][\w.-]*)==(\S+)")
_CONDA = re.compile(r"\[conda\] (.*)", re.IGNORECASE)
# On Windows, the processor is described by wmic and not by lscpu.
_WINDOWS_CPU = re.compile(r"(Name|Manufacturer|MaxClockSpeed|L2CacheSize)(?:=|: )(.+)")
_WINDOWS_DEVICE_ID = re.compile(r"DeviceID(?:=|: )CPU\d+")
_IGNORED_LINE = re.compile(
    r"Collecting environment information\.\.\.|CPU:|Versions of relevant libraries:?"
    r"|\[(pip3?|conda)\] (Could not collect|No relevant packages)"
)
_UNKNOWN_VALUES = ("", "Could not collect")
# Maps a label to the key that a fingerprint uses for the same fact.
_FINGERPRINT_KEYS = {"Nvidia driver version": "gpu.driver"}


def _facts(paste: PastedText) -> dict[str, str]:
    gpus = [match[1] for match in paste.consume_matches(_GPU)]
    libraries = sorted({match[1] for match in paste.consume_matches(_CUDNN)})
    facts: dict[str, str] = {}
    for number, match in paste.matches(_FACT_LINE):
        label, value = match[1], " ".join(match[2].split())
        key = _FINGERPRINT_KEYS.get(label, f"collect_env.{label}")
        if label == "Python version":
            # The rest of the value is the build date.
            key, value = "python.version", value.partition(" ")[0]
        if value not in _UNKNOWN_VALUES and facts.setdefault(key, value) != value:
            raise paste.error(number, f"{label} is given twice. Keep one machine in each file.")
        paste.consume_lines([number])
    if gpus:
        facts |= {"gpu.name": ", ".join(dict.fromkeys(gpus)), "gpu.count": str(len(gpus))}
    if libraries:
        facts["collect_env.cuDNN version"] = " ".join(libraries)
    if paste.consume_matches(_WINDOWS_DEVICE_ID):
        for match in paste.consume_matches(_WINDOWS_CPU):
            facts["cpu.model" if match[1] == "Name" else f"collect_env.{match[1]}"] = match[2]
    return facts


def _conda_row(line: str) -> PackageRow | None:
    match = _CONDA.fullmatch(line)
    return conda_list.table_row(match[1]) if match else None


def read(paste: PastedText, pasted: PastedResult) -> bool:
    fact_line_count = len(list(paste.matches(_FACT_LINE)))
    conda_rows = paste.parse_lines(_conda_row)
    if not (
        paste.has_match(_PIP)
        or conda_rows
        or (paste.has_match(_IDENTIFYING_LINE) and fact_line_count > 1)
    ):
        return False
    pasted.add_listing("collect_env", _facts(paste))
    # collect_env lists only packages related to PyTorch, so these lists must not be compared with a
    # full package list.
    if pip := {
        f"packages.{canonicalize_name(line[1])}": line[2] for line in paste.consume_matches(_PIP)
    }:
        pasted.add_listing("collect_env's pip", pip)
    if conda := dict(map(conda_list.package_fact, conda_rows.values())):
        paste.consume_lines(conda_rows)
        pasted.add_listing("collect_env's conda", conda)
    paste.consume_matches(_IGNORED_LINE)
    return True
