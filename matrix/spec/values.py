"""Defines the types of the values that settings take, and parses them from the user's text."""

import contextlib
import glob
import os
import re
import shutil
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from matrix.engines.formats import split_model_reference
from matrix.errors import suggest_or_list_choices
from matrix.requirements import HASH_OPTION, looks_like_file_name

BUILTIN_MODELS = ("detector", "focus", "stem")
PYTHON = re.compile(r"(^|[/\\])(python|pypy)[\w.-]*$", re.IGNORECASE)
_PEP_440 = (
    r"\d{1,20}(\.\d{1,20})*(\.?(a|b|rc)\d{1,20})?(\.?post\d{1,20})?(\.?dev\d{1,20})?"
    r"(\+[a-z\d]+(\.[a-z\d]+)*)?"
)
_SIZES = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_DURATIONS = {"ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


def _quantity_parser(units: dict[str, float], example: str) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        match = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+)\s*([a-z%]+)", str(value).strip().lower())
        if not match or match[2] not in units or float(match[1]) <= 0:
            raise ValueError(f"'{value}' needs a positive number and a unit, such as {example}.")
        return float(match[1]) * units[match[2]]

    return parse


parse_size = _quantity_parser(
    {unit + suffix: size for unit, size in _SIZES.items() for suffix in ("", "b", "i", "ib")},
    "512m",
)
parse_duration = _quantity_parser(_DURATIONS, "90s")
parse_percent = _quantity_parser({"%": 0.01}, "3%")
Duration = Annotated[float, BeforeValidator(parse_duration)]
Percent = Annotated[float, BeforeValidator(parse_percent)]
Size = Annotated[int, BeforeValidator(lambda value: int(parse_size(value)))]
Rate = Annotated[float, BeforeValidator(_quantity_parser({"fps": 1, "hz": 1}, "30fps"))]


def one_of(*words: str) -> AfterValidator:
    """Returns a validator that accepts one of these words in any case, and makes it lower case."""

    # schema.py reads `words` from this closure by name.
    def choose(value: str) -> str:
        if value.lower() not in words:
            raise ValueError(f"'{value}' is not known. {suggest_or_list_choices(value, words)}")
        return value.lower()

    return AfterValidator(choose)


def matching_pattern(pattern: str, expected: str) -> AfterValidator:
    """Returns a validator for a regular expression.

    `expected` describes a valid value in errors.
    """
    compiled = re.compile(pattern, re.ASCII)

    def check(value: str) -> str:
        if not compiled.fullmatch(value):
            parts = value.split(",")
            is_list = len(parts) > 1 and all(compiled.fullmatch(part.strip()) for part in parts)
            hint = f" To compare several, write [{value}] under 'matrix:'." if is_list else ""
            raise ValueError(f"{value!r} is not {expected}.{hint}")
        return value

    return AfterValidator(check)


def _split_list(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _strip_version_prefix(value: str) -> str:
    return re.sub(r"^(==|[vV])(?=\d)", "", value).lower()


def _dotted_architecture(architecture: str) -> str:
    """Converts nvcc's `sm_86` and CMake's `86` to `8.6`."""
    return re.sub(r"^(?:sm_)?(\d+)(\d)$", r"\1.\2", architecture.lower())


def _check_url(url: str) -> str:
    urllib.parse.urlsplit(url)
    return url


def _check_not_a_file(name: str) -> str:
    # apt accepts NAME/RELEASE, so a slash alone does not make a name a path.
    if "=" not in name and looks_like_file_name(name.rpartition("/")[2]):
        raise ValueError(f"'{name}' looks like a file. List the packages by name.")
    return name


def _check_hashed_release(line: str) -> str:
    release, *hashes = line.split(HASH_OPTION)
    with contextlib.suppress(InvalidRequirement):
        if Requirement(release) and hashes and all(re.fullmatch(r"\w+:\w+", h) for h in hashes):
            return line
    raise ValueError("each line must be as in 'numpy==1.26.4 --hash=sha256:...'.")


AsList = BeforeValidator(_split_list)
Version = Annotated[
    str,
    AfterValidator(_strip_version_prefix),
    matching_pattern(rf"latest|{_PEP_440}", "a version such as 1.21.0"),
]
Release = Annotated[str, matching_pattern(r"\d{1,6}(\.\d{1,6}){0,3}", "a version such as 12.4")]
Architecture = Annotated[
    str,
    AfterValidator(_dotted_architecture),
    matching_pattern(r"\d\d?\.\d", "a compute capability such as 8.6"),
]
ImageName = Annotated[str, matching_pattern(r"\w[\w./:@-]*", "an image name such as debian:12")]
Url = Annotated[
    str, matching_pattern(r"[a-z+]+://[^\s'\"\\]+", "a URL"), AfterValidator(_check_url)
]
Word = Annotated[
    str, matching_pattern(r"\w[\w.+:=~/-]*", "a name made of letters, digits and .+:=~/-")
]
DebianPackage = Annotated[Word, AfterValidator(_check_not_a_file)]
PipOption = Annotated[
    str,
    matching_pattern(
        r"--pre|--no-index|--(no|only)-binary=(\w[\w.-]*|:all:|:none:)",
        "--pre, --no-index, --no-binary=NAME or --only-binary=NAME",
    ),
]
HashedRelease = Annotated[str, AfterValidator(_check_hashed_release)]
SingleLine = Annotated[str, matching_pattern(r"[^\x00-\x1f]*", "a single line of text")]


def resolve_path(value: str, folder: Path) -> Path:
    # Backslashes become slashes, so that a spec from Windows works on every system.
    return (folder / os.path.expanduser(value.replace("\\", "/"))).absolute()


def existing_path(value: str, folder: Path) -> str:
    """Returns the absolute path, or raises ValueError with the names of similar files."""
    path = resolve_path(value, folder)
    # Unlike Path's methods, these calls do not raise for an overlong name or an unreadable folder.
    if not os.path.exists(path):
        siblings = glob.glob(f"*{glob.escape(path.suffix)}", root_dir=path.parent)
        hint = (
            suggest_or_list_choices(path.name, sorted(siblings))
            if siblings
            else "Paths are relative to the spec."
        )
        raise ValueError(f"{path} does not exist. {hint}")
    return str(path)


def spec_folder(info: ValidationInfo) -> Path:
    assert info.context
    return Path(info.context["folder"])


def _existing_spec_path(value: str, info: ValidationInfo) -> str:
    return existing_path(value, spec_folder(info))


def _parse_model_reference(value: str, info: ValidationInfo) -> str:
    scheme, _, rest = value.partition(":")
    if scheme.lower() == "builtin":
        if rest.lower() not in BUILTIN_MODELS:
            raise ValueError(
                f"there is no built-in '{rest}'. {suggest_or_list_choices(rest, BUILTIN_MODELS)}"
            )
        return value.lower()
    if scheme.lower() == "hf":
        if not re.fullmatch(r"[\w.-]+/[\w.-]+(@[\w.-]+)?/.+", rest):
            raise ValueError(f"'{value}' must be hf:OWNER/REPO/FILE.")
        return f"hf:{rest}"
    file, function = split_model_reference(value)
    mistyped = None if function else re.fullmatch(r"(.+?)(?:\.py)?:+(\w+)(?:\(\))?", value)
    if mistyped and os.path.isfile(spec_folder(info) / f"{mistyped[1]}.py"):
        raise ValueError(
            f"a function is named as FILE.py:FUNCTION. Write {mistyped[1]}.py:{mistyped[2]}."
        )
    return _existing_spec_path(file, info) + (f":{function}" if function else "")


def _parse_step(value: str, info: ValidationInfo) -> str:
    """Parses a pre- or postprocessing step of `stages`: a built-in name or FILE.py:FUNCTION."""
    file, _, function = value.rpartition(":")
    if not file:
        return value.lower()
    if not function.isidentifier():
        raise ValueError(f"'{value}' must be FILE.py:FUNCTION.")
    return f"{_existing_spec_path(file, info)}:{function}"


def _parse_library(value: str, info: ValidationInfo) -> str:
    """Parses an entry of `custom_ops`.

    An absolute path or a MODULE:FUNCTION is not checked, because it may exist only inside the
    environment.
    """
    is_in_environment = value.startswith("/") or re.fullmatch(r"[\w.]{2,}:\w+", value)
    return value if is_in_environment else _existing_spec_path(value, info)


def host_program(name: str, folder: Path) -> str:
    """Finds a program on this machine, by path or on PATH.

    Symbolic links are not resolved, because a virtualenv's Python is such a link.
    """
    is_path = "/" in name or "\\" in name
    if is_path and resolve_path(name, folder).is_dir():
        raise ValueError(
            f"{name} is a folder. Name the Python in the folder, such as {name}/bin/python."
        )
    return existing_path(name, folder) if is_path else shutil.which(name) or name


ExistingPath = Annotated[str, AfterValidator(_existing_spec_path)]
ModelReference = Annotated[str, AfterValidator(_parse_model_reference)]
LibraryPath = Annotated[str, AfterValidator(_parse_library)]
StepReference = Annotated[str, AfterValidator(_parse_step)]

Identifier = Annotated[
    str, matching_pattern(r"[A-Za-z_][\w.-]*", "a name made of letters, digits and _")
]
DeviceName = Annotated[str, matching_pattern(r"\w[\w.:,-]*", "a device such as cpu or cuda")]


class StrictModel(BaseModel):
    """An immutable Pydantic model that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class CompoundSetting(StrictModel):
    """A setting that has parts. A plain value, as in `opencv: 4.10.0`, sets the `head` part."""

    head: ClassVar[str] = "version"
