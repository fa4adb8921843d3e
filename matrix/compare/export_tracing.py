"""Maps a framework's operators to the nodes that they became in the exported model."""

from collections.abc import Sequence

from matrix.engines.formats import GraphNode
from matrix.results.samples import LayerTiming


def _match_nodes_by_name(
    nodes: Sequence[GraphNode], users: list[list[int]], layers: Sequence[LayerTiming]
) -> list[int | None]:
    """Returns the node of each layer, or None if the node is unknown.

    A node is matched by name, or as the only possible successor of the previous match.
    """
    produced = {tensor for node in nodes for tensor in node[3]}
    nodes_by_name: dict[str, list[int]] = {}
    for index, (name, _, inputs, _) in enumerate(nodes):
        # An exporter that numbers its nodes still names their weights.
        for key in (name, *(tensor for tensor in inputs if tensor not in produced)):
            nodes_by_name.setdefault(key, []).append(index)
    matched_nodes: list[int | None] = []
    taken: set[int] = set()
    operators, last = {node[1] for node in nodes}, None
    for layer in layers:
        named = [index for guess in layer.covers for index in nodes_by_name.get(guess, ())]
        named, following = (
            [
                index
                for index in indexes
                if nodes[index][1] in layer.stands_for and index not in taken
            ]
            for indexes in (named, [] if last is None else users[last])
        )
        node = named[0] if named else following[0] if len(following) == 1 else None
        matched_nodes.append(node)
        if node is not None:
            taken.add(node)
            last = node
        elif operators.intersection(layer.stands_for):
            # A node of the graph was missed, so the current position in the graph is unknown.
            last = None
    return matched_nodes


def exported_nodes_per_layer(
    nodes: Sequence[GraphNode], users: list[list[int]], layers: Sequence[LayerTiming]
) -> list[set[int]]:
    """Returns each layer's matched node, or else all unmatched nodes of the layer's operator."""
    matched_nodes = _match_nodes_by_name(nodes, users, layers)
    unclaimed: dict[str, set[int]] = {}
    for index in set(range(len(nodes))).difference(matched_nodes):
        unclaimed.setdefault(nodes[index][1], set()).add(index)
    return [
        {node}
        if node is not None
        else {index for operator in layer.stands_for for index in unclaimed.get(operator, ())}
        for layer, node in zip(layers, matched_nodes, strict=True)
    ]
