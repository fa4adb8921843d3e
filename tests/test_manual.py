"""The manual agrees with the code, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main
from pydantic import TypeAdapter

from docs.generate import REFERENCES, renewed
from matrix.cli.main import app
from matrix.compare.summary import SampleComparison
from matrix.engines import ENGINES
from matrix.errors import ExitCode
from matrix.provision.overview import PlanRow
from matrix.report.findings.kinds import FINDINGS
from matrix.share.reproduction import ReplayResult
from matrix.spec.run_settings import VERDICT_METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
# matrix sets these for its own processes.
INNER_VARIABLES = {"MATRIX_SCRATCH", "MATRIX_EMULATED", "MATRIX_TREE", "MATRIX_TRACER"}


def text_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def leads_somewhere(target, anchor):
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(target))
    return anchor in {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page):
    found = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def sources(*folders):
    kinds = {".py", ".j2", ".js", ".sh", ".yaml", ".yml", ".toml", ""}
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return "\n".join(p.read_text("utf-8") for p in paths if p.suffix in kinds and p.is_file())


@pytest.mark.parametrize("page", REFERENCES)
def test_the_references_are_up_to_date(page):
    assert text_of(page) == renewed(page), "Run `python -m docs.generate`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        f"{to.name}#{anchor}" for to, anchor in links(page) if not leads_somewhere(to, anchor)
    ] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {to for to, _ in links(PAGES[0])} == set()


def test_pages_that_the_code_cites_are_there():
    text = sources("matrix", "runner", "images", "templates", "examples", "benchmarks", ".ci")
    cited = re.findall(r"(docs/\w+\.md)#?([\w-]*)", text)
    assert cited
    assert [
        (path, anchor) for path, anchor in cited if not leads_somewhere(ROOT / path, anchor)
    ] == []


def test_command_lines_have_only_commands_and_flags_that_exist():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    lines = re.findall(r"(?m)(?:^\$ |`|- |run: |bin/)matrix ([a-z][^`\n]*)", text)
    assert len(lines) > 40
    for line in lines:
        name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        flags = {"--help", *(flag for taken in COMMANDS[name].params for flag in taken.opts)}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_every_variable_is_documented():
    used = set(re.findall(r"\bMATRIX_[A-Z_]+", sources("matrix", "runner", "images", "templates")))
    listed = re.findall(r"`(MATRIX_[A-Z_]+)`", text_of("variables.md") + text_of("programs.md"))
    assert used - INNER_VARIABLES == set(listed)


def test_every_exit_code_and_metric_has_its_row():
    assert re.findall(r"(?m)^\| (\d+) \|", text_of("commands.md")) == [
        str(int(code)) for code in ExitCode
    ]
    assert [name for name in VERDICT_METRICS if f"`{name}`" not in text_of("production.md")] == []


@pytest.mark.parametrize("engine", ENGINES)
def test_every_option_of_an_engine_is_documented(engine):
    text = text_of("engines.md")
    names = [re.sub(r"\..*", ".*", option) for option in ENGINES[engine].options]
    assert [name for name in (engine, *names) if f"`{name}`" not in text] == []


@pytest.mark.parametrize("printed", [SampleComparison, ReplayResult, PlanRow, *FINDINGS])
def test_every_json_field_is_documented(printed):
    schema = TypeAdapter(printed).json_schema()
    fields = {name for kind in (schema, *schema["$defs"].values()) for name in kind["properties"]}
    assert fields - set(re.findall(r"[`.](\w+)(?=`)", text_of("json.md"))) == set()


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_pages_about_the_code_name_only_what_exists(page):
    sources = [path for folder in ("matrix", "runner") for path in (ROOT / folder).rglob("*.py")]
    words = {word for path in sources for word in re.findall(r"\w+", path.read_text("utf-8"))}
    cited = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text("utf-8"))
    paths = [text for text in cited if re.match(r"(matrix|runner|tests|images|benchmarks)/", text)]
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []
    assert [text for text in cited if re.fullmatch(r"\w+", text) and text not in words] == []
