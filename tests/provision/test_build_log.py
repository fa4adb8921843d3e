"""The cause that is read from a failed build's log."""

import pytest

from matrix.progress import Progress
from matrix.provision.building.build_log import BuildLog

UNTRUSTED = "Could not fetch URL: [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed\n"
NOT_FOUND = (
    "ERROR: Could not find a version that satisfies the requirement x (from versions: none)\n"
)


@pytest.mark.parametrize(
    ("text", "words"), [(UNTRUSTED + NOT_FOUND, "PIP_CERT"), (NOT_FOUND, "the requirement x")]
)
def test_an_untrusted_index_is_told_from_a_missing_package(text, words):
    log = BuildLog("app", Progress())
    log.add(text)
    assert words in str(log.failure("the build ended"))
