"""Defines the listing that every package file is read into.

A listing holds flat settings, and notes on the parts of the file that were left out.
"""

import functools
import os
import re
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from pydantic import TypeAdapter, ValidationError

from matrix.errors import suggest_or_list_choices
from matrix.requirements import (
    ANY_VERSION,
    HASH_OPTION,
    LINE_SEPARATOR,
    URL_PREFIX,
    WHEEL_PREFIX,
    exact_release,
    format_requirement,
    looks_like_file_name,
)
from matrix.spec.annotated_string import abbreviate_list
from matrix.spec.document import LocatedString, decode_text, error_at, located_string, read_limited
from matrix.spec.package_files.hashes import (
    HASH_LENGTHS,
    LockedFile,
    locked_wheels_marker,
    validate_hashes,
    verify_wheel_hash,
)
from matrix.spec.paste_cleanup import strip_log_prefixes
from matrix.spec.values import PipOption, Url, Word, resolve_path

# A lock file lists every wheel of every package, for every platform.
MAX_BYTES = 20_000_000
MAX_LINES = 10_000
LOCAL_PROJECTS_NOTE = "local projects and what they require"
_URL = re.compile(r"[a-z][a-z+]+://|file:", re.IGNORECASE)
_BUILT_BY_CONDA = re.compile(r"_\d{13}/work(/|$)")
# Packages that exist on only one system. A list that was made there has no marker for them.
_ONLY_ON = {
    ("Windows", "win32"): r"pywin32|pypiwin32|pywinpty|windows-curses",
    ("macOS", "darwin"): r"pyobjc(-core|-framework-.*)?|tensorflow-metal",
}
_FENCE = re.compile(rb"(?m)^(\xef\xbb\xbf)?```.*")
_PROMPT = re.compile(
    rb"\A(\xef\xbb\xbf)?(\s*?)(\(\S+\) )?"
    # A URL with a revision and a comment has an @ and a # too.
    rb"([$%>] |[^\s@/]+@(?![\w+]+://)[\w.-]+[: ]?\S{0,200} ?[$#%] |(PS )?[A-Z]:\\[^\n>]*>).*"
)


def read_package_file_bytes(path: Path) -> bytes:
    """Reads a file without the Markdown fences, shell prompt and log prefixes of pasted text."""
    data = re.sub(rb"\r(?![\n\0])", b"\n", read_limited(path, MAX_BYTES))
    data = strip_log_prefixes(data.decode(errors="surrogateescape")).encode(
        errors="surrogateescape"
    )
    return _PROMPT.sub(rb"\2", _FENCE.sub(b"", data))


def read_package_file_text(path: Path) -> str:
    return decode_text(read_package_file_bytes(path), path)


def with_location_of(text: str, other: object) -> LocatedString:
    """Returns `text` with the file and line of `other`, so that errors point to that line."""
    return located_string(text, getattr(other, "place", ""))


def parse_requirement(text: str, where: object) -> Requirement:
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError) as error:
        raise error_at(where, f"{text!r} is not a requirement such as numpy==1.26.4.") from error
    if not (requirement.specifier or requirement.url) and looks_like_file_name(requirement.name):
        raise error_at(
            where,
            f"'{requirement.name}' looks like a file, so no package of that name is "
            "installed. Read a "
            "file with `packages: FILE` or `-r FILE`. If the name is a package, give its version.",
        )
    return requirement


def split_requirement(text: str) -> tuple[str, LocatedString]:
    """Returns a requirement's canonical name, and the rest as the value of a flat setting."""
    requirement = parse_requirement(text, text)
    specifier = re.sub(
        r"^==(?=\d+\.\d+\.\d[\w.+]*$)", "", str(requirement)[len(requirement.name) :]
    )
    return canonicalize_name(requirement.name), with_location_of(specifier or ANY_VERSION, text)


def is_url_or_path(text: str) -> bool:
    """Returns whether a line starts with a URL or a path, instead of a package name."""
    first = re.split(r"\s|[;\[]", text)[0]
    is_archive = re.fullmatch(r"[^@=<>]*\.(whl|zip|tar\.gz|tgz|tar\.bz2)", first, re.IGNORECASE)
    return bool(_URL.match(first) or re.match(r"[.~]|[^@=<>]*[/\\]", first) or is_archive)


def _package_name_in_url(url: str) -> str | None:
    if egg := re.search(r"[#&]egg=([\w.-]+?)(-\d[\w.]*)?(\[[^]]*\])?(==[^&]*)?(&|$)", url):
        return egg[1] + (egg[3] or "")
    file = urllib.parse.unquote(re.split(r"[?#]", url)[0].rpartition("/")[2])
    try:
        if file.endswith(".whl"):
            return parse_wheel_filename(file)[0]
        # A repository's archive is named after a tag, so its name is not the package's name.
        return None if "/archive/" in url else parse_sdist_filename(file)[0]
    except ValueError:
        return None


def _local_path(location: str, folder: Path) -> Path:
    if location.startswith("file:"):
        quoted_path = re.sub(r"^file:(//(localhost)?)?(/(?=[A-Za-z]:))?|#.*", "", location)
        location = urllib.parse.unquote(quoted_path)
    return resolve_path(location.replace("\0", ""), folder)


@functools.cache
def _entry_validator(setting: str) -> TypeAdapter[str]:
    """Returns the validator of a list setting's entries, for use while their line is known."""
    entry_types = {"indexes": Url, "channels": Word, "pip_options": PipOption, "wheels": str}
    return TypeAdapter(entry_types[setting])


@functools.cache
def _default_index() -> str:
    from unearth import PackageFinder

    return PackageFinder().sources[0]["url"].rstrip("/")


def _combine_requirements(name: str, first: str, second: str) -> str:
    """Combines two requirements for the same package, so that both apply."""
    if second in first.split(LINE_SEPARATOR) or second == ANY_VERSION:
        return first
    if first == ANY_VERSION:
        return second
    ranges = [format_requirement("", specifier) for specifier in (first, second)]
    if not all(re.fullmatch(r"[<>=!~][^;|]+", part) for part in ranges):
        return with_location_of(f"{first}{LINE_SEPARATOR}{second}", second)
    pins = [exact_release(specifier) for specifier in (first, second)]
    if all(pins) and not any(f"{a}.".startswith(f"{b}.") for a, b in (pins, pins[::-1])):
        raise error_at(second, f"{name} is listed as {pins[0]} and as {pins[1]}. Keep one line.")
    return with_location_of(",".join(ranges), second)


class PackageListing:
    """The flat settings, hashes and notes that are collected from one package file."""

    def __init__(self, path: Path, extras: Iterable[str] = ()) -> None:
        self.path = path
        # The extras and dependency groups that were asked for, as in pyproject.toml[gpu].
        self.extras = {canonicalize_name(name) for name in extras}
        # Whether the file's format has extras or groups.
        self.has_extras = False
        self.flat_settings: dict[str, Any] = {}
        self._left_out: dict[str, list[str]] = {}
        self._entry_count = 0
        # The hashes of each release or URL. A key ends with the marker under which they apply.
        self._hashes: dict[str, list[str]] = {}

    @property
    def hashes(self) -> list[str]:
        return [HASH_OPTION.join([release, *digests]) for release, digests in self._hashes.items()]

    @property
    def notes(self) -> list[str]:
        parts = [
            f"{description} ({abbreviate_list(names)})" if names else description
            for description, names in self._left_out.items()
        ]
        return [f"Left out of {self.path.name}: {'; '.join(parts)}."] if parts else []

    def count_entry(self, line: object) -> None:
        """Counts one entry, and refuses a file that has too many."""
        self._entry_count += 1
        if self._entry_count > MAX_LINES:
            raise error_at(line, f"more than the limit of {MAX_LINES:,} entries. Check the path.")

    def leave_out(self, description: str, *names: str) -> None:
        """Records, for the notes, that a part of the file is not used."""
        self._left_out.setdefault(description, []).extend(names)

    def declare_extras(self, choices: Iterable[str], defaults: Iterable[str] = ()) -> None:
        """Checks the requested extras and groups against those that the file offers.

        The names in `defaults` are included without being requested.
        """
        self.has_extras = True
        offered = sorted({canonicalize_name(name) for name in choices})
        for name in sorted(self.extras.difference(offered)):
            hint = suggest_or_list_choices(name, offered) if offered else "The file has none."
            raise error_at(self.file_location, f"there is no extra or group '{name}'. {hint}")
        self.extras |= set(map(canonicalize_name, defaults))
        if others := [name for name in offered if name not in self.extras]:
            self.leave_out(f"extras and groups, which {self.path.name}[NAME] adds", *others)

    @property
    def file_location(self) -> LocatedString:
        return located_string("", str(self.path))

    def append_to_setting(self, key: str, value: str) -> None:
        """Validates a value and appends it to a list setting, unless it is already there."""
        try:
            _entry_validator(key).validate_python(str(value))
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            where = value if getattr(value, "place", "") else self.file_location
            raise error_at(where, f"{key}: {problem}") from error
        if value not in self.flat_settings.setdefault(key, []):
            self.flat_settings[key].append(value)

    def add_locked_index(self, url: str) -> None:
        """Adds an index that a lock names, except the default index.

        This machine may reach the default index through a mirror.
        """
        if not url.startswith(("http://", "https://")):
            self.leave_out("indexes that are folders", url)
        elif url.rstrip("/") != _default_index():
            self.append_to_setting("indexes", with_location_of(url, self.file_location))

    def constrain_python(self, specifier: str | None) -> None:
        if specifier and specifier.strip() != ANY_VERSION:
            self.add_requirement(
                with_location_of(f"python{specifier}", self.file_location), "constraints"
            )

    def merge_requirement(self, key: str, specifier: str) -> None:
        earlier = self.flat_settings.get(key)
        name = key.partition(".")[2]
        self.flat_settings[key] = (
            specifier if earlier is None else _combine_requirements(name, earlier, specifier)
        )

    def _record_hashes(self, release: Requirement, hashes: Sequence[str], marker: str) -> None:
        name = canonicalize_name(release.name)
        key = f"{name} @ {release.url}" if release.url else f"{name}{release.specifier}"
        key += f" ; {marker}" if marker else ""
        self._hashes[key] = list(dict.fromkeys([*self._hashes.get(key, ()), *hashes]))

    def _add_requirement_hashes(
        self, line: str, name: str | None, location: str, hashes: list[str]
    ) -> None:
        release = parse_requirement(f"{name} @ {location}" if location else line, line)
        pins = [
            part
            for part in release.specifier
            if part.operator in ("==", "===") and "*" not in part.version
        ]
        if not (pins or location) or re.match(r"\w+\+", location):
            fix = "Pin the version with ==, or remove --hash."
            raise error_at(line, f"a hash needs one exact version or an archive's URL. {fix}")
        self._record_hashes(release if location else Requirement(f"{name}{pins[0]}"), hashes, "")

    def add_locked_hashes(self, line: str, files: Sequence[LockedFile]) -> None:
        """Records the hashes of a locked package's files. `line` is the package's requirement."""
        release = parse_requirement(line, line)
        supported = [file for file in files if file[1].partition(":")[0] in HASH_LENGTHS]
        hashes = validate_hashes((digest for _, digest in supported), line)
        if hashes and release.url and release.url.startswith("file:"):
            if (wheel := _local_path(release.url, self.path.parent)).is_file():
                verify_wheel_hash(wheel, hashes, line)
        elif hashes:
            names = (urllib.parse.unquote(name.rpartition("/")[2]) for name, _ in supported)
            if (marker := "" if release.url else locked_wheels_marker(names)) is not None:
                self._record_hashes(release, hashes, marker)

    def add_requirement(
        self,
        line: str,
        setting: str = "packages",
        folder: Path | None = None,
        hashes: Iterable[str] = (),
    ) -> None:
        """Adds a requirement, a URL or a path. A relative path starts from `folder`."""
        self.count_entry(line)
        if is_url_or_path(line):
            location, *rest = re.split(r"\s+;|;\s+" if _URL.match(line) else ";", line, maxsplit=1)
            name, location, marker = (
                _package_name_in_url(location.strip()),
                location.strip(),
                "".join(rest),
            )
        else:
            requirement = parse_requirement(line, line)
            name, location, marker = (
                requirement.name,
                requirement.url or "",
                str(requirement.marker or ""),
            )
        hashes, folder = validate_hashes(hashes, line), folder or self.path.parent
        if location and (location.startswith("file:") or not _URL.match(location)):
            self._add_local_path(name, with_location_of(location, line), marker, setting, folder)
            if hashes and (wheel := _local_path(location, folder)).is_file():
                verify_wheel_hash(wheel, hashes, line)
            return
        if hashes and not name:
            raise error_at(line, "a hash needs the package's name. Write the line as NAME @ URL.")
        if hashes:
            self._add_requirement_hashes(line, name, location, hashes)
        if is_url_or_path(line):
            self._add_url(name, with_location_of(location, line), marker, setting)
        else:
            name, specifier = split_requirement(line)
            self.merge_requirement(f"{setting}.{name}", specifier)

    def _add_url(self, name: str | None, url: str, marker: str, setting: str) -> None:
        line = f"{name or 'a'} @ {url}" + (f" ; {marker}" if marker else "")
        key_name, specifier = split_requirement(with_location_of(line, url))
        if not name:
            # Name the package after the end of the URL's path, such as `owner-project`.
            path = re.split(r"[?#@]", url.partition("://")[2].partition("/")[2])[0]
            subdirectories = re.findall(r"[#&]subdirectory=([^&]*)", url)
            words = re.findall(
                r"[a-z\d]+", " ".join([path.removesuffix(".git"), *subdirectories]).lower()
            )
            key_name = URL_PREFIX + "-".join(words[-6:])
        self.merge_requirement(f"{setting}.{key_name}", specifier)

    def _add_local_path(
        self, name: str | None, location: str, marker: str, setting: str, folder: Path
    ) -> None:
        path = _local_path(location, folder)
        posix_path = path.as_posix()
        if name and _BUILT_BY_CONDA.search(posix_path) and not os.path.exists(path):
            raise error_at(
                location,
                f"{name} came from conda, so `pip freeze` wrote the folder in which conda built "
                "the package. Use the output of `conda env export` or `pip list` instead.",
            )
        if posix_path.lower().endswith(".whl"):
            if not os.path.isfile(path):
                raise error_at(location, f"the wheel {path} does not exist. Check the path.")
            if not (name := _package_name_in_url(path.name)):
                raise error_at(
                    location,
                    f"{path.name} is not a valid name for a wheel. Restore the wheel's original "
                    "name.",
                )
            self.append_to_setting("wheels", with_location_of(os.path.normpath(path), location))
            self._add_url(
                name, with_location_of(WHEEL_PREFIX + path.name, location), marker, setting
            )
        elif os.path.isfile(path):
            fix = "Read a requirements file with -r, or build a wheel and name the wheel."
            raise error_at(location, f"{location} is a file, but not a wheel. {fix}")
        elif os.path.isdir(re.sub(r"\[[^]]*\]$", "", str(path))):
            self.leave_out(LOCAL_PROJECTS_NOTE, location)
        elif name:
            raise error_at(location, f"{name} is a local file. Give its version instead.")
        else:
            raise error_at(location, f"{path} does not exist. Check the path.")

    def make_portable(self) -> None:
        """Removes or restricts the packages that can be installed on only one system."""
        # Debian's virtualenvs list a package that no index has.
        if self.flat_settings.get("packages.pkg-resources") == "0.0.0":
            del self.flat_settings["packages.pkg-resources"]
            self.leave_out("Debian's pkg-resources")
        for (system, platform), names in _ONLY_ON.items():
            for key, specifier in self.flat_settings.items():
                if re.fullmatch(rf"packages\.({names})", key) and not re.search("[;@]", specifier):
                    marked = f'{format_requirement("", specifier)}; sys_platform == "{platform}"'
                    self.flat_settings[key] = with_location_of(marked, specifier)
                    self.leave_out(f"anywhere but on {system}", key.partition(".")[2])

    def add_pinned_package(
        self,
        name: str,
        pin: str,
        marker: str,
        where: object,
        setting: str,
        files: Sequence[LockedFile] = (),
    ) -> None:
        """Adds a package from a lock. `pin` is a version, or `@ URL`."""
        line = f"{name} {pin} " if pin.startswith("@") else f"{name}=={pin}"
        self.add_requirement(
            with_location_of(f"{line}; {marker}" if marker else line.strip(), where), setting
        )
        self.add_locked_hashes(with_location_of(line.strip(), where), files)
