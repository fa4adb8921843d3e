"""The scripts that a CMake command may stand in. Each kind has a file here, and a row of KINDS."""

import re
from dataclasses import dataclass

from matrix.spec.scripts import cmd, dockerfile, powershell, sh
from matrix.spec.scripts.script import ParsedScript, ScriptReader


@dataclass(frozen=True)
class ScriptFormat:
    read: ScriptReader
    # What such a file is called, or else a line that only this kind has.
    name: str
    sign: str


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
    named = (kind for kind in SCRIPT_FORMATS if re.fullmatch(kind.name, file_name.lower()))
    signed = (kind for kind in SCRIPT_FORMATS if re.search(kind.sign, text, re.MULTILINE))
    is_sh = re.match(r"#!.*sh\b", text) and not re.match(r"#!.*pwsh", text)
    kind = next(named, None) or (SCRIPT_FORMATS[-1] if is_sh else next(signed))
    script = ParsedScript()
    kind.read(text, script, 1)
    return script
