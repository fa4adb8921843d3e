"""Reads `pip list --format json`, and `list --json` of conda, mamba and micromamba."""

import re

from pydantic import BaseModel

from matrix.errors import MatrixError
from matrix.share.pasted import conda_list, package_list
from matrix.share.pasted.json_list import objects
from matrix.share.pasted.reader import Paste, Pasted
from matrix.spec.package_rows import PackageRow

_START = re.compile(r'\[\s*\{\s*(?:"name": ?"[^"]*",\s*"version"|"base_url"):')
_MARK = re.compile(r'"version":')
# micromamba 2 puts the list in an object.
_AROUND = re.compile(r'"log_history": \[\],|"packages":')


class _Package(BaseModel):
    name: str
    version: str
    build_string: str = ""


def read(paste: Paste, pasted: Pasted) -> bool:
    if not _START.search(paste.text):
        return False
    packages, is_whole = objects(paste, _Package, _MARK, "a package of pip's or conda's list")
    if not (packages and is_whole):
        raise MatrixError(f"{paste.place}: the list of packages is cut off. Use the whole file.")
    rows = [PackageRow(one.name, one.version, one.build_string) for one in packages]
    listing = conda_list.LISTING if any(row.build for row in rows) else package_list.LISTING
    pasted.describe(listing, dict(map(conda_list.fact_of, rows)))
    paste.text = _AROUND.sub("", paste.text)
    return True
