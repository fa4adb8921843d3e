import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from matrix.report import markdown_syntax
from matrix.report.sections import ReportTable
from tests.report import kinds
from tests.samples.synthetic import grid, make_run, many_layers

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|&#@~$!:-+=/.1a ", "&amp;", "<b>", "www.", "http://", "\n", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join)


def spans(markdown):
    return [token.children for token in PARSER.parse(markdown) if token.type == "inline"]


def shown(children):
    assert {child.type for child in children} <= {"text", "code_inline"}
    assert not any(re.search("[@#]", c.content) for c in children if c.type == "text")
    return "".join(child.content for child in children)


@given(TEXTS)
def test_any_text_is_shown_as_typed_in_a_paragraph(text):
    written = markdown_syntax.paragraph(text)
    assert [t.type for t in PARSER.parse(written)][:1] in ([], ["paragraph_open"])
    assert "".join(map(shown, spans(written))) == " ".join(text.split())


@given(TEXTS)
def test_any_text_stays_in_its_own_cell(text):
    written = markdown_syntax.table(ReportTable("", ["a", "b"], [[text, "end"]]))
    assert list(map(shown, spans(written))) == ["a", "b", " ".join(text.split()), "end"]


def test_hostile_names_stay_text(hostile_run, hostile_names, render):
    markdown = render(hostile_run, "md")
    children = [child for span in spans(markdown) for child in span]
    assert not {"html_inline", "link_open", "image", "em_open"} & {c.type for c in children}
    assert not any("@" in child.content for child in children if child.type == "text")
    cells = {"".join(child.content for child in span) for span in spans(markdown)}
    assert set(hostile_names) <= cells
    blocks = "".join(t.content for t in PARSER.parse(markdown) if t.type == "html_block")
    assert set(re.findall(r"</?(\w+)", blocks)) == {"details", "summary", "code"}
    assert not re.search(r"(?m)^/|\x1b", markdown)


def test_the_finding_comes_first_and_the_templates_questions_are_answered(tmp_path, render):
    run = make_run(tmp_path, {"old": {}, "new": {"ratio": 1.5}})
    markdown = render(run, "md")
    assert re.match(r"### new is 1.50× slower than old .*, almost all of it in norm1 ", markdown)
    assert "| norm1 |" not in markdown.partition("<details>")[0]
    for expected in (
        "| Runtime version | onnxruntime 1.20.1 | onnxruntime 1.20.1 |",
        "| Python version | 3.11.2 | 3.11.2 |",
        "| Quantized model | no | no |",
        "Steps to reproduce",
    ):
        assert expected in markdown


def test_the_home_folder_is_not_pasted_into_a_ticket(monkeypatch):
    monkeypatch.setenv("HOME", "/home/planted")
    assert markdown_syntax.inline("/home/planted/a or /home/planted/b") == "`~/a` or `~/b`"


def test_evidence_leads_and_is_not_folded(tmp_path, render):
    markdown = render(kinds.explain(tmp_path), "md")
    assert markdown.startswith("### The cause is the setting ssbd.")
    assert "```\nimport ctypes\n" in markdown.partition("<details>")[0]
    assert "| ssbd |" in markdown.partition("<details>")[0]


@pytest.mark.parametrize("padding", ["", "é`" * 400])
def test_a_large_report_fits_a_ticket_and_says_what_it_left_out(tmp_path, render, padding):
    environments = {
        name + padding: {**about, "facts": {f"env.V{n}": name * 3 for n in range(40)}}
        for name, about in grid(6, 5).items()
    }
    markdown = render(make_run(tmp_path, environments, many_layers(20), launches=4), "md")
    assert len(markdown.encode()) < 65_536
    assert markdown.count("<details>") == markdown.count("</details>") > 2
    assert "System information" in markdown
    assert "left out to fit a ticket" in markdown
