"""Summarizes how a runtime rewrote the graph: operator counts, fusions and providers."""

from collections import Counter
from collections.abc import Sequence

from matrix.compare.layer_alignment import GraphWithLayers, LastResultCache, ModelGraph
from matrix.compare.summary import Fusion, Operators, Placement
from matrix.engines.formats import GraphNode
from matrix.protocol import COPY_PROVIDER
from matrix.results.samples import LayerTiming, RecordedLaunch

_LONGEST_FUSION = 6


def _fusion_name(operators: list[str]) -> str:
    if len(operators) <= _LONGEST_FUSION:
        return "+".join(operators)
    return (
        f"{len(operators)} nodes ({', '.join(op for op, _ in Counter(operators).most_common(4))})"
    )


def _placements(
    graph: ModelGraph, layers: list[LayerTiming], covered: list[set[int]]
) -> list[Placement]:
    total = sum(min(layer.ms, default=0) for layer in layers)
    placements = []
    for provider in dict.fromkeys(layer.provider for layer in layers):
        layer_indexes = [index for index, layer in enumerate(layers) if layer.provider == provider]
        nodes = sorted({node for index in layer_indexes for node in covered[index]})
        ms = sum(min(layers[index].ms, default=0) for index in layer_indexes)
        placements.append(
            Placement(
                provider=provider,
                layers=len(layer_indexes),
                share=ms / total if total else None,
                nodes=[graph.labels[node] for node in nodes],
                node_share=len(nodes) / len(graph.nodes) if graph.nodes else None,
            )
        )
    return placements


@LastResultCache
def _graph_and_layer_nodes(sides: Sequence[GraphWithLayers]) -> tuple[ModelGraph, list[set[int]]]:
    [(nodes, layers)] = sides
    graph = ModelGraph(nodes)
    return graph, graph.nodes_per_layer(layers)


def summarize_operators(
    nodes: Sequence[GraphNode], launches: list[RecordedLaunch]
) -> Operators | None:
    """Returns the operators of the model and of the profiled layers, or None without a profile."""
    profiles = (launch.profile for launch in launches)
    layers = next((profile.layers for profile in profiles if profile and profile.layers), [])
    if not nodes or not any(layer.op for layer in layers):
        return None
    graph, covered = _graph_and_layer_nodes([(nodes, layers)])
    fused = Counter(
        (_fusion_name([graph.nodes[node][1] for node in sorted(layer_nodes)]), layer.op)
        for layer, layer_nodes in zip(layers, covered, strict=True)
        # A layer with `stands_for` belongs to a model that was exported to ONNX only to get a
        # graph. The export split that layer into several nodes, so the runtime fused nothing.
        if len(layer_nodes) > 1 and not layer.stands_for
    )
    return Operators(
        before=dict(Counter(node[1] for node in graph.nodes).most_common()),
        after=dict(
            Counter(layer.op for layer in layers if layer.provider != COPY_PROVIDER).most_common()
        ),
        fusions=[
            Fusion(nodes=fused_nodes, into=into, count=count)
            for (fused_nodes, into), count in fused.most_common()
        ],
        placements=_placements(graph, layers, covered),
    )


def operator_changes(old: Operators | None, new: Operators | None) -> dict[str, int]:
    """Returns how many more layers of each operator the candidate runs than the baseline."""
    if not (old and new):
        return {}
    changes = {op: new.after.get(op, 0) - old.after.get(op, 0) for op in {**old.after, **new.after}}
    return {op: change for op, change in changes.items() if change}
