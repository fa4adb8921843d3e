"""Detects the language of a build script that may call CMake, and reads the script.

Each language has a module in this package and a row in SCRIPT_FORMATS.
"""

import re
from dataclasses import dataclass

from matrix.spec.scripts import cmd, dockerfile, powershell, sh
from matrix.spec.scripts.script import ParsedScript, ScriptReader


@dataclass(frozen=True)
class ScriptFormat:
    """How to recognise and read one script language."""

    read: ScriptReader
    # Regular expressions for the file's name, and for a line that only this language has. The line
    # is searched for only if no language matches the name.
    name_pattern: str
    content_pattern: str


SCRIPT_FORMATS = (
    ScriptFormat(
        dockerfile.read, r"(.*\.)?(docker|container)file([._-].*)?", r"^(RUN|ARG|ENV) +\S"
    ),
    ScriptFormat(
        powershell.read,
        r".*\.ps1",
        r"^[ \t]*(\[\w+\] *)?\$[\w:]+ *\+?=|\$env:|^PS [A-Z]:\\|[ \t]`[ \t]*$",
    ),
    ScriptFormat(
        cmd.read,
        r".*\.(bat|cmd)",
        r"(?i:^[ \t]*(@echo |@?rem |set +(/[ap] +)?\"?\w+=))"
        r"|\^[ \t]*$|=\"?%[A-Za-z_]\w+%|^[A-Z]:\\.*>",
    ),
    ScriptFormat(sh.read, r".*\.(ba)?sh", ""),
)


def read_script(text: str, file_name: str) -> ParsedScript:
    by_name = (
        script_format
        for script_format in SCRIPT_FORMATS
        if re.fullmatch(script_format.name_pattern, file_name.lower())
    )
    by_content = (
        script_format
        for script_format in SCRIPT_FORMATS
        if re.search(script_format.content_pattern, text, re.MULTILINE)
    )
    is_sh = re.match(r"#!.*sh\b", text) and not re.match(r"#!.*pwsh", text)
    script_format = next(by_name, None) or (SCRIPT_FORMATS[-1] if is_sh else next(by_content))
    script = ParsedScript()
    script_format.read(text, script, 1)
    return script
