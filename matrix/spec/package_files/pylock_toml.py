"""Reads pylock.toml, the standard lock file that `pip lock`, `uv export` and PDM write."""

from packaging.pylock import Package, PackageSdist, PackageWheel, Pylock, PylockValidationError

from matrix.errors import MatrixError
from matrix.spec.package_files.hashes import LockedFile
from matrix.spec.package_files.listing import PackageListing
from matrix.spec.package_files.toml_file import (
    TomlFile,
    apply_extras_to_marker,
    archive_url,
    git_url,
)
from matrix.spec.values import resolve_path


def _version_or_url(listing: PackageListing, package: Package) -> str | None:
    """Returns the package's version or `@ URL`, or None for a local project."""
    if vcs := package.vcs:
        is_remote = vcs.url and vcs.type == "git"
        return f"@ {git_url(vcs.url or '', vcs.commit_id, vcs.subdirectory)}" if is_remote else None
    if archive := package.archive:
        url = archive.url or resolve_path(archive.path or "", listing.path.parent).as_uri()
        return f"@ {archive_url(url, archive.subdirectory)}"
    if package.directory:
        return None
    files: list[PackageWheel | PackageSdist] = [
        *(package.wheels or ()),
        *filter(None, [package.sdist]),
    ]
    if package.index:
        listing.add_locked_index(package.index)
    elif not package.version or package.version.local or not any(file.url for file in files):
        # The default index does not have this package, so the file itself must be installed.
        if len(files) > 1:
            problem = f"{package.name} has several files, and no index to choose from"
            raise MatrixError(
                f"{listing.path}: {problem}. Keep only the file for this environment."
            )
        return (
            f"@ {files[0].url or resolve_path(files[0].path or '', listing.path.parent).as_uri()}"
        )
    else:
        listing.leave_out("the files' URLs, so each version comes from the indexes")
    return str(package.version) if package.version else f"@ {files[0].url}"


def _locked_files(package: Package) -> list[LockedFile]:
    files = [*(package.wheels or ()), package.sdist, package.archive]
    return [
        (getattr(file, "name", None) or file.url or file.path or "", f"{algorithm}:{digits}")
        for file in files
        if file
        # The installer accepts a file that matches any hash, so skip MD5 if there is another.
        for algorithm, digits in file.hashes.items()
        if algorithm != "md5" or len(file.hashes) == 1
    ]


def read(listing: PackageListing) -> None:
    file = TomlFile(listing.path)
    try:
        lock = Pylock.from_dict(file.data)
    except PylockValidationError as error:
        raise MatrixError(f"{listing.path}: {error}. Create the lock file again.") from error
    default_groups = lock.default_groups or ()
    listing.declare_extras(
        [*(lock.extras or ()), *(lock.dependency_groups or ()), *default_groups], default_groups
    )
    for package in lock.packages:
        where = file.locate_package(package.name, str(package.version))
        marker = apply_extras_to_marker(str(package.marker or ""), listing.extras, where)
        if marker is None:
            continue
        if pin := _version_or_url(listing, package):
            listing.add_pinned_package(
                package.name, pin, marker, where, "packages", _locked_files(package)
            )
        else:
            listing.leave_out("local projects", package.name)
    listing.constrain_python(str(lock.requires_python or ""))
