"""Defines the compound settings that say what is run, such as `program` and `precision`."""

import itertools
import os
import re
import shlex
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from matrix.errors import suggest_or_list_choices
from matrix.spec.inputs import InputCycle
from matrix.spec.traits import SettingInfo
from matrix.spec.values import (
    PYTHON,
    AsList,
    CompoundSetting,
    DeviceName,
    ExistingPath,
    Identifier,
    Percent,
    SingleLine,
    StepReference,
    matching_pattern,
    one_of,
)

PREPROCESSORS = ("yolo", "letterbox", "resize")
POSTPROCESSORS = ("yolo",)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
MAX_REQUESTS, MAX_CLIENTS = 32, 256
MIN_REQUEST_RATE, MAX_REQUEST_RATE = 0.1, 10_000


def _check_one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}.") from error
    if groups != 1:
        raise ValueError(r"needs one group around the number, such as 'took ([\d.]+) ms'.")
    return pattern


AllowWrites = Annotated[
    bool, SettingInfo("`true` lets your code change your real files, in every launch.")
]
AllowNetwork = Annotated[
    bool, SettingInfo("`true` lets your code reach the network, in every launch.")
]


class CommandConfig(CompoundSetting):
    head = "run"
    run: Annotated[
        str | tuple[str, ...],
        SettingInfo("The command to time, as a shell line or a list of words."),
    ]
    build: Annotated[
        str | tuple[str, ...] | None,
        SettingInfo("A command that is run once beforehand, and is not timed."),
    ] = None
    files: Annotated[
        tuple[ExistingPath, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        SettingInfo("The files and folders that the command needs.", files="script"),
    ] = ()
    time: Annotated[
        Annotated[str, AfterValidator(_check_one_group)] | None,
        SettingInfo(
            "A regular expression with one group that captures the time that the command prints.",
            default="The whole run is timed",
        ),
    ] = None
    unit: Annotated[
        str, one_of("ns", "us", "ms", "s", "fps"), SettingInfo("The unit of the printed time.")
    ] = "ms"
    allow_writes: AllowWrites = False
    allow_network: AllowNetwork = False

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not "".join(self.run).strip():
            raise ValueError("is empty. Name the program to run.")
        return self


class ProgramCommandLine(NamedTuple):
    """The parts of a program's command line."""

    flags: tuple[str, ...]
    # The path of a script, the name of a module, or the executable of any other command.
    target: str
    is_module: bool
    arguments: tuple[str, ...]
    # Whether the line is `python SCRIPT` or `python -m MODULE`, which the worker can run itself.
    is_python: bool = True

    @property
    def needs_python(self) -> bool:
        return self.is_python or not self.target or bool(PYTHON.search(self.target))

    @property
    def names_a_file(self) -> bool:
        """Whether `target` is a file of the user's, and not a module or an installed command."""
        return not self.is_module if self.is_python else self.target.startswith(("./", "../"))


def _parse_other_command_line(words: tuple[str, ...]) -> ProgramCommandLine:
    command = tuple(itertools.dropwhile(_ASSIGNMENT.match, words))
    if not command or not command[0].strip():
        raise ValueError("names no command. Write a command line such as 'python app.py'.")
    return ProgramCommandLine((), command[0], False, command[1:], is_python=False)


def parse_program_line(words: tuple[str, ...]) -> ProgramCommandLine:
    if not words:
        return ProgramCommandLine((), "", False, (), is_python=False)
    if _ASSIGNMENT.match(words[0]):
        return _parse_other_command_line(words)
    if words[0].lower().endswith(".py"):
        return ProgramCommandLine((), words[0], False, words[1:])
    if not PYTHON.search(words[0]):
        return _parse_other_command_line(words)
    flags, rest = [], list(words[1:])
    while rest and rest[0].startswith("-"):
        flag = rest.pop(0)
        if match := re.fullmatch(r"-([a-bd-ln-zA-VY-Z]*)m(.*)", flag):
            flags += [f"-{match[1]}"] if match[1] else []
            if rest := [match[2], *rest] if match[2] else rest:
                return ProgramCommandLine(tuple(flags), rest[0], True, tuple(rest[1:]))
        elif re.fullmatch(r"-|-[a-zA-VY-Z]*c.*", flag):
            return _parse_other_command_line(words)
        flags += [flag, rest.pop(0)] if flag in ("-X", "-W") and rest else [flag]
    if not rest:
        raise ValueError("names no script. Write 'python app.py' or 'python -m package'.")
    return ProgramCommandLine(tuple(flags), rest[0], False, tuple(rest[1:]))


def split_command_line(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        # On Windows a backslash is part of a path.
        words = shlex.split(value.replace("\\", "/") if os.name == "nt" else value)
    except ValueError as error:
        raise ValueError("has a quote that is never closed.") from error
    if shell_operator := next(
        (word for word in words if re.fullmatch(r"[|&;<>]+|2>\S*", word)), None
    ):
        raise ValueError(
            f"no shell runs the program, so the line cannot have '{shell_operator}'. Remove "
            "that part, or write `sh -c 'LINE'`."
        )
    return words


def _check_program_line(words: tuple[str, ...]) -> tuple[str, ...]:
    parse_program_line(words)
    return words


class ProgramConfig(CompoundSetting):
    head = "run"
    run: Annotated[
        tuple[str, ...],
        BeforeValidator(split_command_line),
        AfterValidator(_check_program_line),
        SettingInfo(
            "A command line, or a list of its words.",
            default="The deployment's or the image's own command",
        ),
    ] = ()
    frame: Annotated[
        Annotated[
            str,
            matching_pattern(
                r"[\w./\\-]+:[^\W\d]\w*(\.[^\W\d]\w*)*",
                "MODULE:FUNCTION, such as app:Model.predict",
            ),
        ]
        | None,
        SettingInfo(
            "The function, as `MODULE:FUNCTION`, of which one call is one unit of work.",
            default="A model's calls, a function that repeats, or the whole run",
        ),
    ] = None
    folder: Annotated[
        ExistingPath,
        SettingInfo("The program's working folder.", files="sources", default="The spec's folder"),
    ] = Field(default=".", validate_default=True)
    use_folder: Annotated[
        bool,
        SettingInfo(
            "`true` runs the files in `folder` even if the image has its own copy of the program."
        ),
    ] = False
    stdin: Annotated[
        ExistingPath | None,
        SettingInfo("A file that every launch gets as its standard input.", files="inputs"),
    ] = None
    allow_writes: AllowWrites = False
    allow_network: AllowNetwork = False

    @property
    def line(self) -> ProgramCommandLine:
        return parse_program_line(self.run)

    @property
    def name(self) -> str:
        line = self.line
        return (
            line.target
            if line.is_module
            else re.split(r"[/\\]", line.target)[-1].removesuffix(".py") or "program"
        )


class ServerConfig(CompoundSetting):
    head = "run"
    run: Annotated[
        tuple[str, ...],
        BeforeValidator(split_command_line),
        SettingInfo(
            "The command line that starts the server, or a list of its words.",
            default="The deployment's or the image's own command",
        ),
    ] = ()
    requests: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        SettingInfo("The requests to send in turn, each as a curl line."),
    ]
    ready: Annotated[
        str | None,
        SettingInfo(
            "A path, such as `/health`, or a curl line that succeeds once the server is ready.",
            default="The requests themselves must succeed",
        ),
    ] = None
    concurrency: Annotated[
        Annotated[int, Field(gt=0, le=MAX_CLIENTS)] | None,
        SettingInfo(
            "The number of clients, each of which waits for its response.",
            readback_key="server.concurrency",
            default="`1`",
        ),
    ] = None
    rate: Annotated[
        Annotated[float, Field(ge=MIN_REQUEST_RATE, le=MAX_REQUEST_RATE)] | None,
        SettingInfo(
            "The number of requests to send each second, however slow the responses are.",
            readback_key="server.rate",
            default="Each client waits for its response",
        ),
    ] = None
    ports: Annotated[
        tuple[
            Annotated[str, matching_pattern(r"\d{1,5}:\d{1,5}", "a pair such as 8080:8000")], ...
        ],
        AsList,
        SettingInfo(
            "Pairs such as `8080:8000`: a port in a request, and the port on which the server "
            "listens for that request.",
            default="The ports that the deployments publish",
        ),
    ] = ()
    folder: Annotated[
        ExistingPath,
        SettingInfo("The server's working folder.", files="sources", default="The spec's folder"),
    ] = Field(default=".", validate_default=True)
    use_folder: Annotated[
        bool,
        SettingInfo(
            "`true` runs the files in `folder` even if the image has its own copy of the server."
        ),
    ] = False
    allow_writes: AllowWrites = False
    allow_network: AllowNetwork = False

    @model_validator(mode="after")
    def _check_load(self) -> Self:
        if not 1 <= len(self.requests) <= MAX_REQUESTS:
            raise ValueError(f"needs from 1 to {MAX_REQUESTS} requests, each as a curl line.")
        if self.concurrency and self.rate:
            raise ValueError("takes either concurrency or rate. Remove one of the two.")
        return self


class StagesConfig(CompoundSetting):
    head = "preset"
    preset: Annotated[
        Annotated[str, one_of("yolo")] | None,
        SettingInfo("Selects the built-in steps for both preprocessing and postprocessing."),
    ] = None
    preprocess: Annotated[
        StepReference | None,
        SettingInfo(
            "The step before inference: a built-in step, or `FILE.py:FUNCTION`.", files="script"
        ),
    ] = None
    postprocess: Annotated[
        StepReference | None,
        SettingInfo(
            "The step after inference: a built-in step, or `FILE.py:FUNCTION`.", files="script"
        ),
    ] = None

    @property
    def steps(self) -> dict[str, str]:
        steps = {
            "preprocess": self.preprocess or self.preset,
            "postprocess": self.postprocess or self.preset,
        }
        return {stage: step for stage, step in steps.items() if step}

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        for step, builtin_steps in (
            (self.preprocess, PREPROCESSORS),
            (self.postprocess, POSTPROCESSORS),
        ):
            if step and ":" not in step and step not in builtin_steps:
                raise ValueError(
                    f"'{step}' is not FILE.py:FUNCTION. "
                    f"{suggest_or_list_choices(step, builtin_steps)}"
                )
        return self


class PrecisionConfig(CompoundSetting):
    head = "type"
    type: Annotated[
        str, one_of("fp32", "fp16", "int8"), SettingInfo("The data type to compute in.")
    ]
    method: Annotated[
        Annotated[str, one_of("dynamic", "static")] | None,
        SettingInfo("How to quantise.", default="`static` if there is a `calibration`"),
    ] = None
    calibration: Annotated[
        InputCycle, SettingInfo("Typical inputs, for static quantisation.", files="inputs")
    ] = ()
    operators: Annotated[
        tuple[Identifier, ...],
        AsList,
        SettingInfo("The operators to quantise.", default="Depends on `method`"),
    ] = ()
    per_channel: Annotated[bool, SettingInfo("`true` gives each channel its own scale.")] = False
    reduce_range: Annotated[bool, SettingInfo("`true` uses 7 bits for weights.")] = False
    tolerance: Annotated[
        Percent | None,
        SettingInfo(
            "The relative error above which outputs count as different.",
            default="`1%` for fp16, `10%` for int8",
        ),
    ] = None

    @property
    def is_static(self) -> bool:
        return self.type == "int8" and bool(self.calibration)

    @property
    def label(self) -> str:
        method = "static" if self.is_static else "dynamic"
        return f"int8 {method}" if self.type == "int8" else self.type

    @model_validator(mode="after")
    def _check_calibration(self) -> Self:
        if self.type == "int8" and self.method == "static" and not self.calibration:
            raise ValueError("static needs typical inputs. Add 'calibration: FOLDER'.")
        if self.type == "int8" and self.method == "dynamic" and self.calibration:
            raise ValueError("dynamic takes no calibration. Remove either method or calibration.")
        return self


class CompileConfig(CompoundSetting):
    head = "device"
    device: Annotated[
        DeviceName | None,
        SettingInfo(
            "The execution provider that compiles the model.", default="The environment's `device`"
        ),
    ] = None
    options: Annotated[
        dict[str, str], SettingInfo("Engine options that apply only to the compile step.")
    ] = {}
    inputs: Annotated[
        InputCycle,
        SettingInfo(
            "The inputs that the compile step runs.", files="inputs", default="The timed inputs"
        ),
    ] = ()


class BrowserConfig(CompoundSetting):
    head = "program"
    program: Annotated[SingleLine | None, SettingInfo("The browser's executable.")] = None
    arguments: Annotated[
        tuple[
            Annotated[str, matching_pattern(r"--[^\x00-\x1f]+", "a switch such as --js-flags=...")],
            ...,
        ],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        SettingInfo("The browser's command-line switches."),
    ] = ()
