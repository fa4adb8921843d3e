import functools

import pytest

from matrix.report.findings.kinds import stored_investigation
from matrix.report.formats import FORMATS
from matrix.report.run_details import read_run_details
from matrix.report.view import Report
from matrix.summarize.run_summary import summarize
from tests.report import kinds
from tests.samples.synthetic import make_run

HOSTILE = [
    "<img src=x onerror=document.title='broken'>",
    "</script><b>bold</b>",
    "a|b\\|c",
    "`code` ``` *star* _line_",
    "@someone #12 :smile: www.example.org",
    "=SUM(1;2)",
    "[link](https://example.org)",
    "/close",
]


@pytest.fixture(scope="session")
def hostile_names():
    return HOSTILE


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    environments = {
        name: {"ratio": 1.5, "facts": {f"env.{name}": name}, "settings": {"env.A": name}}
        for name in HOSTILE
    }
    environments = {"old": {}, **environments, "broken": {"error": f"\x1b[2J\n# {HOSTILE[0]}"}}
    layers = {name: name for name in HOSTILE}
    return make_run(tmp_path_factory.mktemp("hostile"), environments, layers, launches=4)


@pytest.fixture(scope="session")
def render():
    def rendered(run, kind, finding=None):
        summary = summarize(run)
        return FORMATS[kind](
            Report(summary, finding or stored_investigation(run)), read_run_details(run, summary)
        )

    return rendered


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """A run of one of the kinds, made once."""
    folder = tmp_path_factory.mktemp("kinds")
    return functools.cache(lambda kind: getattr(kinds, kind)(folder / kind))
