"""Lists the releases of a package that the package indexes offer."""

from typing import Any

from packaging.version import Version

from matrix.provision import network
from matrix.requirements import FIND_LINKS_PREFIX


def releases_on_indexes(
    distribution: str, spec_indexes: tuple[str, ...], usable_only: bool
) -> list[Version]:
    """Returns the releases of a package, oldest first.

    With `usable_only`, a release must have a wheel and must not be yanked.
    """
    from unearth import PackageFinder
    from unearth.fetchers import PyPIClient

    main, extra = network.index_urls()
    bundle = network.ca_bundle()
    session: Any = PyPIClient(verify=str(bundle) if bundle else True)
    extra_indexes = [
        url for url in (*spec_indexes, *extra) if not url.startswith(FIND_LINKS_PREFIX)
    ]
    links = [
        url.removeprefix(FIND_LINKS_PREFIX)
        for url in spec_indexes
        if url.startswith(FIND_LINKS_PREFIX)
    ]
    # Use two finders, because only a finder without index URLs queries the default index.
    finders = [
        PackageFinder(
            session,
            index_urls=indexes,
            find_links=pages,
            only_binary=[":all:"] if usable_only else [],
            ignore_compatibility=True,
        )
        for indexes, pages in [
            (main, []),
            *([(extra_indexes, links)] if extra_indexes or links else []),
        ]
    ]
    files = (
        f for finder in finders for f in finder.find_all_packages(distribution, not usable_only)
    )
    return sorted({Version(file.version) for file in files if file.version})
