"""Recognises values that describe the server or the moment of a response, and not its result.

Most such values vary between launches, which reveals them. A rounded duration, a timestamp in
seconds, a version or a host name may be constant on each side and still differ between the sides.
"""

import re
from typing import Any

_TIMING_NAME = re.compile(
    r"(^|_)(elapsed?|took|latency|durations?|timings?|timestamps?|time|uptime|runtime|created"
    r"|ms|us|ns|millis|milliseconds|secs?|seconds|per_second|fps|throughput)(_(s|at|taken|spent))?$"
)
# These names give a position in audio or video, which is a result.
_POSITION_NAME = re.compile(r"(^|_)(start|end|begin|offset|audio|video)(_|$)")
_SERVER_NAME = re.compile(
    r"(^|_)(versions?|host|hostname|pod|pid|port|fingerprint|commit|revision|providers?)$"
    r"|^(server|worker|instance|container|node|machine|device|backend|platform|build|threads)"
    r"(_(id|name|info))?$"
)
_TIME_IN_TEXT = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|(?<![\d.])(?:\d[\d.]{0,30} ?[mµun]s"
    r"|\d{1,9}\.\d{1,30} ?(?:s|secs?|seconds))\b"
)
_SERVER_ADDRESS = re.compile(r"\bhttps?://[\w.-]{1,200}(:\d+)?")
_FOLDER = re.compile(r"\A(?:[A-Za-z]:|\.{0,2})[/\\][^\n]*[/\\](?=[^/\\]+\.\w+\Z)")
_STREAM_ROOT = re.compile(r"^(events|lines)\[\]")
_EARLIEST_SECONDS, _LATEST_SECONDS = 1.5e9, 4e9
_SECONDS_PER_DAY = 86_400


def has_incidental_name(path: str) -> bool:
    """Returns whether a field's name says that it holds a timing or describes the server."""
    path = _STREAM_ROOT.sub("", path)
    # Each element of a list of results may have its own `time` or `version`.
    if "[]" in path:
        return False
    names = [
        re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", re.sub(r"\[\d*\]", "", name)).lower()
        for name in path.split(".")
    ]
    is_timing = any(map(_TIMING_NAME.search, names)) and not _POSITION_NAME.search(names[-1])
    return is_timing or bool(_SERVER_NAME.search(names[-1])) or "versions" in names


def _are_close_timestamps(old: float, new: float) -> bool:
    return any(
        _EARLIEST_SECONDS < old / scale < _LATEST_SECONDS
        and abs(new - old) / scale < _SECONDS_PER_DAY
        for scale in (1, 1e3, 1e6, 1e9)
    )


def _without_incidental_parts(text: str) -> str:
    return _FOLDER.sub("", _SERVER_ADDRESS.sub("", _TIME_IN_TEXT.sub("", text)))


def differ_incidentally(old: Any, new: Any) -> bool:
    """Returns whether two values differ only in a time, a server's address or a file's folder."""
    if not isinstance(old, str):
        return _are_close_timestamps(old, new)
    if old.isdecimal() and new.isdecimal() and max(len(old), len(new)) < 20:
        return _are_close_timestamps(int(old), int(new))
    return _without_incidental_parts(old) == _without_incidental_parts(new)
