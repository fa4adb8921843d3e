"""The fix for faults that a runtime or a shell reports in its own words."""

import re

_KNOWN = {
    r".*Unsupported model IR version: (\d+), max supported IR version: (\d+).*": (
        r"the model has IR version \1, and this onnxruntime reads up to \2. Use a newer release, "
        "or export the model with an older IR version."
    ),
    r"(the (?:command|build step) .*(?:can't open file|not found|No such file).*?)\.?": (
        r"\1. It runs in a scratch folder: list your files under `command.files`."
    ),
}


def with_advice(cause: str) -> str:
    for pattern, replacement in _KNOWN.items():
        if found := re.fullmatch(pattern, cause, re.DOTALL):
            return found.expand(replacement)
    return cause
