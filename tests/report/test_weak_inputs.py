"""A match on constant inputs says that it is weak, and how to do better."""

import onnx

from matrix.report.files import report_run

MODEL = """<ir_version: 8, opset_import: ["" : 17]>
m (float[8] x, int64[1] k) => (float[?] y) { y, i = TopK(x, k) }"""


def test_every_format_says_it(matrix, one_launch):
    onnx.save(onnx.parser.parse_model(MODEL), matrix.folder / "m.onnx")
    run, _ = one_launch("model: m.onnx\nlauncher: host\nmatrix: {threads: [1, 2]}", layers=False)
    summary, text = report_run(run)
    assert summary.comparisons[0].constant_inputs == ["k"]
    for said in (text, *((run.folder / f"report.{own}").read_text() for own in ("md", "html"))):
        assert "The output check is weak: k was constant." in " ".join(said.split())
    assert "{k: {values:" in " ".join(text.split())
