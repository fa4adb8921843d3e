import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.compare.layer_alignment import align_layers
from matrix.compare.layers import ProfiledSide, compare_layers
from matrix.results.samples import (
    LayerProfile,
    LayerTiming,
    RecordedLaunch,
    StreamTimes,
    TimedBlock,
    WorkerStart,
)
from tests.simulation import START


def chain(*operators, named=True):
    return [(f"n{i}" * named, op, [f"t{i}"], [f"t{i + 1}"]) for i, op in enumerate(operators)]


def layers(*described):
    return [LayerTiming(name=name, op=op, ms=[1]) for name, op in described]


def grouped(graph, old, new):
    return {
        group.name: (list(group.nodes), *map(len, group.layers))
        for group in align_layers([(graph, old), (graph, new)])
    }


def test_differently_fused_layers_meet_in_the_smallest_group():
    graph = chain("Conv", "Relu", "Conv", "Sigmoid", "Mul", "LRN")
    ort = layers(
        ("ReorderInput_token_3", "ReorderInput"),
        ("t2_nchwc", "Conv"),
        ("t3_nchwc", "Conv"),
        ("n4/QuickGeluFusion/", "QuickGelu"),
        ("n5", "LRN"),
    )
    opencv = layers(
        ("onnx_node!n0", "Convolution"),
        ("onnx_node!n2", "Convolution"),
        ("onnx_node!n3", "Sigmoid"),
        ("onnx_node!n4", "NaryEltwise"),
        ("onnx_node!n5", "LRN"),
    )
    assert grouped(graph, ort, opencv) == {
        "ReorderInput layers": ([], 1, 0),
        "n0": (["n0", "n1"], 1, 1),
        "n2": (["n2"], 1, 1),
        "n3": (["n3", "n4"], 1, 2),
        "n5": (["n5"], 1, 1),
    }


def test_nodes_without_names_are_found_by_position_or_output():
    graph = chain("Conv", "LRN", named=False)
    ort = layers(("Conv_0", "Conv"), ("LRN_1", "LRN"))
    opencv = layers(("onnx_node_output_0!t1", "Convolution"), ("t2", "LRN"))
    assert grouped(graph, ort, opencv) == {"t1": (["t1"], 1, 1), "t2": (["t2"], 1, 1)}


@given(st.data(), st.lists(st.sampled_from(["Conv", "Relu", "Add"]), min_size=1, max_size=12))
def test_every_layer_and_node_lands_in_exactly_one_group(data, operators):
    graph = chain(*operators)
    names = st.sampled_from(
        [f"{prefix}{i}" for prefix in ("n", "t", "onnx_node!n", "x") for i in range(13)]
    )
    side = st.dictionaries(names, st.sampled_from(["Conv", "FusedConv", "Gelu", ""]), max_size=8)
    old, new = data.draw(side), data.draw(side)
    groups = align_layers([(graph, layers(*old.items())), (graph, layers(*new.items()))])
    for position, given_layers in enumerate((old, new)):
        assert sorted(name for group in groups for name in group.layers[position]) == sorted(
            given_layers
        )
    nodes = [node for group in groups for node in group.nodes]
    assert len(nodes) == len(set(nodes))


def side(times, wall, **more):
    found = [
        LayerTiming(name=f"n{i}", op="Conv", provider="CUDA" if more else "CPU", ms=ms)
        for i, ms in enumerate(times)
    ]
    profile = LayerProfile(layers=found, wall_ms=[wall], **more)
    launches = [
        RecordedLaunch(str(turn), WorkerStart(**START), profile=profile) for turn in range(4)
    ]
    return ProfiledSide(chain("Conv", "Conv"), launches, wall)


def test_shares_are_of_the_timed_gap_and_a_preempted_block_is_ignored():
    found = compare_layers(side([[4], [6]], 10), side([[4, 90], [9, 9]], 14), 1.4)
    assert [(layer.name, layer.share) for layer in found.layers] == [
        ("n1", pytest.approx(0.75)),
        ("n0", 0),
    ]
    assert found.unexplained_share == pytest.approx(0.25)


def test_no_gap_has_no_shares():
    found = compare_layers(side([[4], [6]], 10), side([[4], [6.1]], 10), None)
    assert [layer.share for layer in found.layers] == [None, None]


@pytest.mark.parametrize(
    ("synchronous", "words"), [(True, "waiting for each GPU kernel"), (False, "not device times")]
)
def test_gpu_layer_times_are_labelled(synchronous, words):
    [note] = compare_layers(
        side([[4], [6]], 10), side([[1], [1]], 3, synchronous=synchronous), 0.3
    ).notes
    assert words in note and "candidate" in note


def test_the_wait_for_each_gpu_launch_explains_no_gap():
    """The candidate is slower by 1 ms outside its layers, and waits ten times as long for each."""

    def side(wait_ms, outside_ms):
        latency = 10 * 0.2 + 0.5 + outside_ms
        on_gpu = [LayerTiming(name=f"n{i}", provider="CUDA", ms=[0.2 + wait_ms]) for i in range(10)]
        own = [*on_gpu, LayerTiming(name="slice", provider="CPU", ms=[0.5])]
        profile = LayerProfile(layers=own, wall_ms=[latency + 10 * wait_ms], synchronous=True)
        block = TimedBlock(lanes=[StreamTimes(times_ns=[round(latency * 1e6)], wall_ns=1)])
        return ProfiledSide(
            [], [RecordedLaunch("0", WorkerStart(**START), [block], profile=profile)], latency
        )

    found = compare_layers(side(0.01, 0), side(0.1, 1), 3.5 / 2.5)
    assert found.unexplained_share == pytest.approx(1)
    assert {round(layer.candidate_ms, 6) for layer in found.layers} == {0.2, 0.5}


def test_a_frameworks_layers_are_placed_by_name_and_else_by_operator():
    nodes = [
        ("n1", "Conv", ["x", "stem.weight"], ["a"]),
        ("n2", "Relu", ["a"], ["b"]),
        ("n3", "Softmax", ["b"], ["c"]),
        ("n4", "Gemm", ["c", "w1"], ["d"]),
        ("n5", "Gemm", ["c", "w2"], ["e"]),
    ]
    exported = [LayerTiming(name=name, op=op, ms=[1]) for name, op, _, _ in nodes]
    own = [
        LayerTiming(name=f"own {i}", op=op, ms=[1], covers=covers, stands_for=(op,))
        for i, (op, covers) in enumerate(
            [
                ("Conv", ("stem.weight",)),
                ("Dropout", ()),
                ("Relu", ("n4",)),
                ("Softmax", ()),
                ("Gemm", ()),
                ("Gemm", ()),
            ]
        )
    ]
    assert {
        group.name: group.layers for group in align_layers([(nodes, exported), (nodes, own)])
    } == {
        "n1": (["n1"], ["own 0"]),
        "n2": (["n2"], ["own 2"]),
        "n3": (["n3"], ["own 3"]),
        "Gemm layers": (["n4", "n5"], ["own 4", "own 5"]),
        "Dropout layers": ([], ["own 1"]),
    }


@pytest.mark.parametrize(
    ("after", "ratio", "unexplained"),
    [((1.24, 1.25, 1.26, 1.25), 1.25, None), ((0.9, 1.3, 0.8, 1.2), None, 1)],
)
def test_layers_that_go_against_the_timed_gap_get_no_share_beyond_it(after, ratio, unexplained):
    def side(times):
        profiles = [
            LayerProfile(layers=[LayerTiming(name="conv", ms=[ms])], wall_ms=[ms]) for ms in times
        ]
        start = WorkerStart(first_pass_ms=[1], cycle_ms=1)
        return ProfiledSide(
            [], [RecordedLaunch(str(n), start, profile=p) for n, p in enumerate(profiles)], 1
        )

    found = compare_layers(side([1] * 4), side(after), 0.9)
    assert (found.contradicting_ratio, found.unexplained_share) == (
        pytest.approx(ratio),
        unexplained,
    )
    assert (found.layers[0].share is None) == bool(ratio)


def test_a_residual_add_is_fused_into_its_branch_and_not_its_shortcut():
    graph = [*chain("MaxPool", "Conv"), ("add", "Add", ["t1", "t2"], ["t3"])]
    fused = layers(("n0", "MaxPool"), ("t2_nchwc", "Conv"))
    assert grouped(graph, fused, fused) == {"n0": (["n0"], 1, 1), "n1": (["n1", "add"], 1, 1)}
