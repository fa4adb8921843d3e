"""Generated integers vary, and the runtime accepts them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from matrix.errors import MatrixError
from matrix.share.spec_paths import map_paths
from matrix.spec.assignments import parse_axes
from matrix.spec.load import spec_of_model
from matrix.workload.tensor_file import unpack_first
from matrix.workload.work_files import WorkFilesBuilder

IDS = "int64[batch, sequence] ids"
CONSTANTS = {
    "table": np.ones((7, 2), np.float32),
    "small": np.ones((4, 2), np.float32),
    "bytes": np.ones((7, 2), np.int8),
    "scale": np.float32(0.5),
    **{name: np.int64(value) for name, value in {"zero": 0, "two": 2, "seven": 7}.items()},
    "pair": np.array([0, 1], np.float32),
}


@pytest.fixture
def graph(tmp_path):
    """Writes m.onnx from ONNX's text form."""

    def graph(inputs, body, outputs="y"):
        header = '<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(f"{header} m ({inputs}) => ({outputs}) {{ {body} }}")
        used = [name for name in CONSTANTS if name in body]
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(CONSTANTS[n]), n) for n in used
        )
        onnx.save(model, tmp_path / "m.onnx")

    return graph


@pytest.fixture
def made(work, tmp_path):
    """The tensors, once onnxruntime has run on them, and the names of the constant ones."""

    def made(inputs="random", runs=True):
        own = work(f"inputs: {inputs}").streams[0].inputs
        feed = unpack_first(own.files.path)
        if runs:
            onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed)
        return feed, own.constant

    return made


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("t = DequantizeLinear(bytes, scale) y = Gather(t, ids)", range(7)),
        ("t = Constant<value = float[3] {1, 2, 3}>() y = Gather(t, ids)", range(3)),
        ("t = Transpose(table) y = Gather<axis = 1>(t, ids)", range(7)),
        ("i = Transpose(ids) j = Cast<to = 6>(i) y = Gather(table, j)", range(7)),
        ("i = Concat<axis = 0>(ids, ids) y = Gather(table, i) z = Gather(small, i)", range(4)),
        ("i = Add(two, ids) y = Gather(table, i)", range(5)),
        ("i = Sub(ids, two) y = Gather(table, i)", range(2, 9)),
        (
            "n = Less(ids, zero) w = Add(ids, seven) i = Where(n, w, ids) y = Gather(table, i)",
            range(7),
        ),
        ("y = OneHot(ids, seven, pair)", range(7)),
        (
            "c = Less(zero, two) y = If(c) <then_branch = a () => (float[?, ?, 2] p) { p = Gather(table, ids) },"
            " else_branch = b () => (float[?, ?, 2] q) { q = Gather(small, ids) }>",
            range(4),
        ),
        (
            "i = Cast<to = 6>(ids) r = Constant<value = int64[2] {200, 2}>() p = ConstantOfShape(r)"
            ' y, m = com.microsoft.EmbedLayerNormalization(i, "", table, p, "", pair, pair)',
            range(7),
        ),
    ],
)
def test_ids_take_every_row_of_their_table(graph, made, body, values):
    graph(IDS, body)
    feed, constant = made()
    assert (set(feed["ids"].flat), constant) == (set(values), ())


@pytest.mark.parametrize(
    "body", ["y = Gather<axis = 1>(x, picks)", "h = Relu(x) y = Gather<axis = 1>(h, picks)"]
)
def test_indices_follow_the_size_of_another_input(graph, made, body):
    graph("int64[99] picks, float[1, n] x", body)
    assert set(made("{n: 5}")[0]["picks"]) == set(range(5))
    # Its size changes with every inference, so only the smallest would be safe.
    assert made("{n: 2..50}")[1] == ("picks",)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int64[1] n, float[3] x", "y, i = TopK(x, n)"),
        ("int64[1] n, float[3] x", "y = Tile(x, n)"),
        ("int64[4] n", "y = Div(seven, n)"),
        ("int64[4] n", "i = Mul(n, two) y = Gather(small, i)"),
        (
            "int64[4] n",
            "f = Cast<to = 1>(n) g = Div(f, scale) i = Cast<to = 7>(g) y = Gather(small, i)",
        ),
        (
            "int64 n",
            "c = Equal(n, two) y = If(c) <then_branch = a () => (float p) { p = Neg(scale) },"
            " else_branch = b () => (float q) { q = Abs(scale) }>",
        ),
    ],
)
def test_an_input_with_unknown_limits_stays_constant_and_is_named(graph, made, inputs, body):
    graph(inputs, body)
    feed, constant = made()
    assert (set(feed["n"].flat), constant) == ({1}, ("n",))
    assert made("{n: {range: [1, 1]}}")[1] == made("{n: {values: 1}}")[1] == ()


def test_a_transformers_inputs(graph, made):
    names = "ids", "attention_mask", "token_type_ids", "position_ids", "unused"
    graph(
        ", ".join(f"int64[batch, sequence] {name}" for name in names),
        "y = Gather(table, ids) a = Gather(pair, token_type_ids) b = Gather(small, position_ids)"
        " c = Cast<to = 1>(attention_mask)",
    )
    feed, constant = made("{batch: 8, sequence: 40}")
    mask = feed["attention_mask"]
    assert (np.diff(mask) <= 0).all() and mask[:, :30].all() and not mask[:, -1].any()
    assert len(set(mask.sum(axis=1))) > 1
    assert set(feed["token_type_ids"].flat) == {0, 1}
    assert feed["position_ids"][0, :6].tolist() == [0, 1, 2, 3, 0, 1]
    assert constant == ()


def test_a_mask_that_counts_cached_tokens_has_no_padding(graph, made):
    graph(
        "int64[1, 8] mask, float[1, 8, 16] q",
        'n = ReduceSum(mask) y = com.microsoft.GroupQueryAttention(q, q, q, "", "", n)',
    )
    feed, constant = made(runs=False)
    assert feed["mask"].all() and constant == ("mask",)


@pytest.mark.parametrize(
    ("inputs", "body", "size"),
    [
        ("int64[9] n, float[20, 9] x", "y = ReverseSequence(x, n)", 20),
        (
            "int64[9] text_lengths, float[9, 5] style, float[9, 30] text",
            "y = Neg(text_lengths)",
            30,
        ),
        ("int32[9] length, float[9, 80, time] audio", "y = Neg(length)", 128),
    ],
)
def test_lengths_reach_the_size_of_their_axis(graph, made, inputs, body, size):
    graph(inputs, body)
    feed, constant = made()
    lengths = next(iter(feed.values()))
    assert lengths.max() == size > lengths.min() >= size / 2 and constant == ()


def test_a_shape_is_the_one_that_the_model_declares(graph, made):
    graph("float[batch, 6] x, int64[3] shape", "y = Reshape(x, shape)", "float[batch, 2, 3] y")
    feed, constant = made("{batch: 4}")
    assert (feed["shape"].tolist(), constant) == ([4, 2, 3], ())


def test_an_images_size_is_that_of_the_image(graph, made):
    graph("float[2, 3, 32, 48] x, int64[2, 2] orig_target_sizes", "y = Neg(orig_target_sizes)")
    assert made()[0]["orig_target_sizes"].tolist() == [[32, 48]] * 2


@pytest.mark.parametrize(
    ("kind", "lowest", "highest"),
    [("uint8", 0, 255), ("int8", -128, 127), ("bool", 0, 1), ("int32", 1, 100)],
)
def test_plain_data_covers_its_range(graph, made, kind, lowest, highest):
    graph(f"{kind}[1, 3, 64, 64] x", "f = Cast<to = 1>(x) y = GlobalAveragePool(f)")
    feed, constant = made()
    assert (feed["x"].min(), feed["x"].max(), constant) == (lowest, highest, ())


def test_inputs_that_are_all_filled_are_constant(graph, made):
    graph("float[3] a, float[3] b", "y = Add(a, b)")
    assert [made(own)[1] for own in ("ones", "{a: ones}", "[ones, random]")] == [("a", "b"), (), ()]


@pytest.mark.parametrize(
    ("declared", "given", "values"),
    [
        ("int64[3]", "{values: [1, -1, 9223372036854775807]}", [1, -1, 2**63 - 1]),
        ("int64[2, 2]", "{values: [[1, 2], [3, 4]]}", [[1, 2], [3, 4]]),
        ("int64[2, 2]", "{values: [480, 640]}", [[480, 640]] * 2),
        ("int64[n]", "{values: 7, shape: [2]}", [7, 7]),
        ("float[2]", "{values: [0.5, 1e1]}", [0.5, 10]),
        ("bool[1]", "true", [True]),
        ("int64", "16000", 16000),
        ("float[1]", "-0.25", [-0.25]),
    ],
)
def test_values_are_given_inline(graph, made, tmp_path, declared, given, values):
    graph(f"{declared} x, float[1] other", "y = Identity(x)")
    text = f"{{x: {given}, other: [1]}}"
    assert made(text)[0]["x"].tolist() == values
    axes = parse_axes([f"inputs={text}", "threads=1,2"])
    spec = spec_of_model(str(tmp_path / "m.onnx"), axes, lambda: "venv")
    assert [first_feed(spec, own)["x"].tolist() for own in spec.environments] == [values] * 2
    # A bundle takes none of them for the name of a file.
    document = {"environments": {"a": {"inputs": axes["inputs"][0]}}}
    assert map_paths(document, lambda *_: "a file") == document


def first_feed(spec, environment=None):
    work = WorkFilesBuilder.files_for(spec).make(environment or spec.environments[0])
    return unpack_first(work.streams[0].inputs.files.path)


def test_inputs_may_be_called_shape_and_values(graph, made):
    graph("float[n] values, int64[2] shape", "y = Reshape(values, shape)")
    assert made("{shape: {values: [1, -1]}}")[0]["shape"].tolist() == [1, -1]
    assert made("{values: [6]}", runs=False)[0]["values"].shape == (6,)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ("{x: [4, 5]}", "write {x: {values: [4, 5]}}"),
        ("{values: [4, 5]}", "Name the input, as in {x: {values:"),
        ("{x: {values: [1, 2, 3]}}", "takes [2], not [3]"),
        ("{x: {values: [1, 2.5]}}", "takes int32, not 2.5"),
        ("{x: {values: [1, 3000000000]}}", "do not fit 'x'"),
        ("{x: {values: [1, two]}}", "found 'two'"),
        ("{x: {values: [1, 1e999]}}", "found '1e999'"),
        ("{x: {values: [[1], [2, 3]]}}", "different lengths"),
        ("{x: {values: [1, 2], fill: ones}}", "Keep one"),
        ("{x: {values: [1, 2, 3], shape: [2]}}", "does not fill [2]"),
        ("{x: {value: [1, 2]}}", "Did you mean 'values'?"),
    ],
)
def test_faults_in_inline_values(graph, made, inputs, words):
    graph("int32[2] x", "y = Identity(x)")
    with pytest.raises(MatrixError, match=r"spec\.yaml:1: inputs: ") as caught:
        made(inputs)
    assert words in str(caught.value)
