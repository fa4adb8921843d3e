"""Reads `pip list --format json`, and `list --json` of conda, mamba and micromamba."""

import re

from packaging.utils import canonicalize_name
from pydantic import BaseModel

from matrix.errors import MatrixError
from matrix.share.pasted import conda_list, package_list
from matrix.share.pasted.json_list import objects
from matrix.share.pasted.reader import Paste, Pasted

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
    if any(one.build_string for one in packages):
        facts = dict(conda_list.fact_of(p.name, p.version, p.build_string) for p in packages)
        pasted.describe(conda_list.LISTING, facts)
    else:
        facts = {f"packages.{canonicalize_name(p.name)}": p.version for p in packages}
        pasted.describe(package_list.LISTING, facts)
    paste.text = _AROUND.sub("", paste.text)
    return True
