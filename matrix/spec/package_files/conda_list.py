"""What `conda list` and `micromamba list` write, also with --export or --explicit."""

import re

from matrix.spec.document import error_at, text_at
from matrix.spec.package_files.conda_environment import add_package, for_conda_forge
from matrix.spec.package_files.listing import LOCAL, Listing, text_of

_FILE = re.compile(
    r"\w+://\S+?/(?P<channel>(pkgs/)?[\w.-]+(/label/[\w.-]+)?)/[\w-]+/"
    r"(?P<name>[\w.-]+)-(?P<version>[\w.!+]+)-(?P<build>[\w.+]+)\.(conda|tar\.bz2)(#\S+)?"
)
_ROW = re.compile(r"([\w.-]+)\s+(\d\S*)\s+([^=\s]+)(?:\s+(\S+))?")
_HEADING = re.compile(r"@EXPLICIT|List of packages in environment.*|Name\s+Version\b.*|[─-]+")
_OF_PIP = ("=pypi_0", "=<pip>")


def read(listing: Listing) -> None:
    packages, channels = [], set()
    for number, written in enumerate(text_of(listing.path).splitlines(), start=1):
        line, place = written.strip(), f"{listing.path}:{number}"
        if line[:1] in ("", "#") or _HEADING.fullmatch(line):
            continue
        channel = None
        if row := _ROW.fullmatch(line):
            line, channel = "=".join(row.group(1, 2, 3)), row[4]
        if file := _FILE.fullmatch(line):
            listing.leave_out("the files' URLs, so each build comes from its channel")
            channels.add(file["channel"])
            packages.append("{name}={version}={build}".format_map(file))
            add_package(listing, text_at(f"{file['channel']}::{packages[-1]}", place))
        elif not (parts := re.fullmatch(r"([\w.-]+)=([^=\s]+)(=[^=\s]+)?", line)):
            raise error_at(text_at("", place), f"{line!r} is not NAME=VERSION=BUILD.")
        elif parts[3] == "=dev_0":
            listing.leave_out(LOCAL, parts[1])
        elif parts[3] in _OF_PIP:
            listing.require(text_at(f"{parts[1]}=={parts[2]}", place))
        else:
            packages.append(line)
            # The table leaves the column empty for Anaconda's own channel.
            channels |= {channel or "defaults"} if row else set()
            add_package(listing, text_at(f"{channel}::{line}" if channel else line, place))
    for_conda_forge(listing, channels, packages)
