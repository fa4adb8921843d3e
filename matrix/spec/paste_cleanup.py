"""Removes the text that a terminal, a log or a ticket adds around a tool's output."""

import re
from collections import Counter

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_TIMESTAMP = rf"(?:\d{{2,4}}[-/]\d\d[-/]\d{{2,4}}[T -])?{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?"
_LEVEL = r"(?:TRACE|DEBUG|VERBOSE|INFO|WARN|WARNING|ERROR)"
# At most one space is removed after a prefix, because the tool's indentation has meaning.
_PREFIXES = (
    r">(?!>>? )",  # a quoted reply
    rf"{_TIMESTAMP}(?: - [\w.]+)? [-|] {_LEVEL} +[-|]",  # Python's logging
    rf"{_TIMESTAMP}(?: {_LEVEL}| INFO:| DEBUG:)?(?= |$)",
    rf"\[{_TIMESTAMP}(?: {_LEVEL})?\]",
    rf"\[ ?(?:{_LEVEL}|[IVWE]|TRT) ?\]",
    rf"[IWE]\d{{4}} {_CLOCK} +\d+ [\w.]+:\d+\]",  # glog
    rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK} \S+ [\w.-]+(?:\[\d+\])?:",  # syslog
    r"#\d+ \d+\.\d+(?= |$)",  # docker build
)
_LOGGER = r"(?:DEBUG|INFO):(?:[\w.]+:| )?"
_PREFIX = re.compile(rf"^ {{0,8}}(?:(?:{'|'.join(_PREFIXES)}) ?|{_LOGGER}){{1,8}}", re.MULTILINE)
_SERVICE = re.compile(r"^([\w.-]{1,80}[-_]\d{1,3}) +\|(?: |$)", re.MULTILINE)
_PROMPT = r"(?:\([^()]+\) )?(?:\$|%|>>>|\[?[\w.-]+@[\w.-]+[: ][^$#%]*[$#%]|(?:PS )?[A-Z]:\\[^>]*>)"
_FENCE_OR_PROMPT = re.compile(
    rf"\s*(?:```|~~~).*|\s*</?(?:details|pre|code)>\s*|{_PROMPT}(?:(?<=>)| |$).*"
)


def _strip_service_prefixes(text: str) -> str:
    """Removes the `app-1  | ` that Docker Compose writes before each line.

    A table row can look the same, so a name is removed only if it repeats or JSON follows it.
    """
    name_counts = Counter(_SERVICE.findall(text))
    if not name_counts:
        return text

    def strip_prefix(match: re.Match[str]) -> str:
        return "" if name_counts[match[1]] > 1 or text.startswith("[{", match.end()) else match[0]

    return _PREFIX.sub("", _SERVICE.sub(strip_prefix, text))


def strip_line_prefixes(text: str) -> str:
    """Returns the text without colour codes, timestamps, log levels and similar prefixes."""
    text = re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text
    text = _COLOUR.sub("", text).replace("\xa0", " ").replace("\ufeff", "")
    return _strip_service_prefixes(_PREFIX.sub("", text))


def strip_log_prefixes(text: str) -> str:
    """Strips the prefixes only if every line has one.

    This is safe for a file, in which some real lines may start like the lines of a log.
    """
    lines = (line for line in text.removeprefix("\ufeff").splitlines() if line.strip())
    is_logged = all(
        _PREFIX.match(line) or _SERVICE.match(line) or is_fence_or_prompt(line) for line in lines
    )
    return strip_line_prefixes(text) if is_logged else text


def is_fence_or_prompt(line: str) -> bool:
    """Returns whether a line is a Markdown fence, or a shell prompt with its command."""
    return bool(_FENCE_OR_PROMPT.fullmatch(line))
