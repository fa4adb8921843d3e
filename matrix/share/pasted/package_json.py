"""Reads `pip list --format json`, and `list --json` of conda, mamba and micromamba."""

import re

from pydantic import BaseModel

from matrix.errors import MatrixError
from matrix.share.pasted import conda_list, pip_list
from matrix.share.pasted.json_list import take_json_objects
from matrix.share.pasted.reader import PastedResult, PastedText
from matrix.spec.package_rows import PackageRow

_START = re.compile(r'\[\s*\{\s*(?:"name": ?"[^"]*",\s*"version"|"base_url"):')
_PACKAGE_MARKER = re.compile(r'"version":')
# micromamba 2 puts the list in an object.
_WRAPPER_KEYS = re.compile(r'"log_history": \[\],|"packages":')


class _JsonPackage(BaseModel):
    name: str
    version: str
    build_string: str = ""


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if not _START.search(paste.text):
        return False
    packages, is_complete = take_json_objects(
        paste, _JsonPackage, _PACKAGE_MARKER, "a package of pip's or conda's list"
    )
    if not (packages and is_complete):
        raise MatrixError(f"{paste.place}: the list of packages is cut off. Use the whole file.")
    rows = [PackageRow(package.name, package.version, package.build_string) for package in packages]
    listing = conda_list.LISTING_NAME if any(row.build for row in rows) else pip_list.LISTING_NAME
    pasted.add_listing(listing, dict(map(conda_list.package_fact, rows)))
    paste.text = _WRAPPER_KEYS.sub("", paste.text)
    return True
