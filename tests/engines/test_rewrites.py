from matrix.compare.graph_rewrites import summarize_operators
from matrix.results.samples import LayerProfile, LayerTiming, RecordedLaunch, WorkerStart


def found(operators_in_a_row, *layers):
    nodes = [
        (f"n{i}", op, [f"t{i}"], [f"t{i + 1}"]) for i, op in enumerate(operators_in_a_row.split())
    ]
    profile = LayerProfile(layers=[LayerTiming(ms=[1], **layer) for layer in layers], wall_ms=[1])
    return summarize_operators(
        nodes, [RecordedLaunch("", WorkerStart(first_pass_ms=[1], cycle_ms=1), profile=profile)]
    )


def fusions(*arguments):
    return {(fusion.nodes, fusion.into) for fusion in found(*arguments).fusions}


def test_a_fused_layer_without_a_nodes_name():
    layers = (
        {"name": name, "op": op}
        for name, op in (("n0", "MatMul"), ("BiasGelu", "BiasGelu"), ("n5", "MatMul"))
    )
    assert fusions("MatMul Add Div Erf Mul MatMul", *layers) == {("Add+Div+Erf+Mul", "BiasGelu")}


def test_a_layer_that_openvino_names_after_its_bias():
    layers = (
        {"name": name, "op": op, "covers": [name]}
        for name, op in (("n0", "Eltwise"), ("n2", "FullyConnected"))
    )
    assert fusions("Mul MatMul Add", *layers) == {("MatMul+Add", "FullyConnected")}


def test_nodes_split_between_a_provider_and_the_cpu():
    parts = [
        {"name": f"TIDLExecutionProvider_TIDL_{i}", "op": f"TIDL_{i}", "provider": "TIDL"}
        for i in (0, 1)
    ]
    placed = found(
        "Conv LRN Conv Relu", parts[0], {"name": "n1", "op": "LRN", "provider": "CPU"}, parts[1]
    ).placements
    assert [(p.provider, p.layers, p.nodes) for p in placed] == [
        ("TIDL", 2, ["n0", "n2", "n3"]),
        ("CPU", 1, ["n1"]),
    ]
