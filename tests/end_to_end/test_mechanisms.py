"""Large, real slowdowns whose mechanism is known."""

# Each inference spends most of its time in a library that the model does not use.
COMPRESSES = """\
import os, zlib
data = os.urandom(1 << 21)
def each_inference():
    zlib.compress(data)
"""


def test_code_is_sampled_in_a_container_without_privileges(matrix, runtime_image):
    matrix.write("compresses.py", COMPRESSES)
    found = matrix.run(
        f"model: builtin:stem\nthreads: 1\ntolerance: 20%\nimage: '{runtime_image}'\n"
        "engine: onnxruntime\nenvironments: {plain: {}, slow: {setup: compresses.py}}"
    )
    [comparison] = found["comparisons"]
    first = comparison["mechanisms"][0]
    assert (first["kind"], first["baseline"]) == ("library", 0)
    assert "libz" in first["text"]
    widths = {row["name"]: row for row in comparison["by_width"]}
    assert widths["scalar"]["candidate"] > widths["scalar"]["baseline"] + 0.3
    assert f"How      {first['text']}" in matrix("report", found["folder"], "--all").stdout
    assert "libz" in (matrix.folder / found["folder"] / "report.html").read_text()
    assert found["measurements"][0]["counters"]["user_ms"] > 1
