"""An axis that cannot take effect is refused, where it would be measured as `same`."""

import pytest

from matrix.provision.plan import resolve_environments


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "onnxruntime: 1.20.1\nmatrix: {packages.onnxruntime: [1.20.1, 1.21.0]}",
            "2: packages.onnxruntime: onnxruntime overrides this setting",
        ),
        (
            "options.intra_op_num_threads: 1\nmatrix: {threads: [1, 2]}",
            "2: threads: options.intra_op_num_threads overrides this setting",
        ),
        (
            "engine: openvino\noptions.INFERENCE_NUM_THREADS: 1\nmatrix: {threads: [1, 2]}",
            "3: threads",
        ),
        (
            "overlay: numpy==2.0.0\nmatrix: {packages.numpy: [1.26, 2.2]}",
            "overlay.numpy overrides this setting",
        ),
        (
            "engine: onnxruntime\nmatrix: {opencv: [4.8.0, 4.10.0]}",
            "2: opencv: the engine is onnxruntime",
        ),
        ("env.A: 1\nmatrix: {unset: [[], [A]]}", "2: unset: env overrides this setting"),
        (
            "matrix: {threads: [1, 2]}\nenvironments: {a: {threads: 1}, b: {threads: 1}}",
            "1: threads: every environment sets this key",
        ),
        (
            "onnxruntime: latest\nmatrix: {opencv: [4.8.0, 4.10.0]}",
            "nothing else uses this runtime",
        ),
        (
            "matrix:\n include:\n - {launcher: host, onnxruntime: 1.20.1}\n - {launcher: host, onnxruntime: 1.21.0}",
            "3: onnxruntime: cannot be set here",
        ),
    ],
)
def test_it_is_refused(refusal, text, said):
    assert said in refusal(text)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            "matrix: {engine: [onnxruntime, opencv], opencv: [4.8.0, 4.10.0]}",
            "opencv has no effect",
        ),
        ("engine: onnxruntime\nstages: yolo\nmatrix: {opencv: [4.8.0, 4.10.0]}", None),
        (
            "packages: onnxruntime==1.19.2\nmatrix: {onnxruntime: [1.20.1, 1.21.0]}",
            "The version listed for onnxruntime is replaced by the spec's.",
        ),
    ],
)
def test_one_that_does_something_somewhere_gets_a_note_at_most(load, text, note):
    notes = resolve_environments(load(text).environments)[0].notes
    assert [said.partition(":")[0] for said in notes] == ([note] if note else [])


def test_included_rows_do_not_replace_each_other(load):
    rows = "[{launcher: host, interpreter: a}, {launcher: host, interpreter: b}]"
    spec = load(f"matrix: {{threads: [1, 2], include: {rows}}}")
    found = {(e.settings.threads, *e.settings.interpreter) for e in spec.environments}
    assert found == {(1, "a"), (2, "a"), (1, "b"), (2, "b")}
