"""Maps a runtime's layers back to the model's nodes, and matches the layers of two runtimes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from matrix.compare.export_tracing import exported_nodes_per_layer
from matrix.engines.formats import GraphNode
from matrix.protocol import COPY_PROVIDER
from matrix.results.samples import LayerTiming

# A user's program may run several models, so its layers and nodes are named `MODEL: NAME`.
_PREFIX = re.compile(r"^(.*?: )?(onnx_node(_output_\d+)?!|fused |InsertedPrecisionFreeCast_)+")
_SUFFIX = re.compile(r"(_nchwc|_token_\d+|_quant(ized)?|_bn|_mul|/\w*Fusion\w*/?|/WithoutBiases)$")
# Runtime operator names that do not contain the ONNX name, and the ONNX operators they stand for.
_ALIASES = {
    "pooling": ("pool",),
    "naryeltwise": ("add", "sub", "mul", "div", "max", "min", "sum", "pow"),
    "eltwise": ("add", "sub", "mul", "div", "max", "min", "sum", "pow"),
    "innerproduct": ("gemm", "matmul"),
    "fullyconnected": ("gemm", "matmul"),
    "permute": ("transpose",),
    "reduce": ("reduce",),
    "upsample": ("resize",),
    "interpolate": ("resize",),
}
# OpenVINO lists only the last source node for these fused layers.
_NAMED_AFTER_LAST_NODE = ("FullyConnected", "MatMul", "MVN")
# Fused layers that have no node's name, and an ONNX operator that each layer always includes.
_MADE_FROM = {
    "SpaceToDepth": "Slice",
    **dict.fromkeys(("Gelu", "BiasGelu"), "Erf"),
    "FastGelu": "Tanh",
    "Attention": "Softmax",
}


def bare_name(name: str) -> str:
    """Returns a layer's name without the prefixes that runtimes add."""
    return _PREFIX.sub(r"\1", name)


def _spellings(name: str) -> Iterator[str]:
    yield name
    name, shorter = "", bare_name(name)
    while shorter != name:
        yield shorter
        name, shorter = shorter, _SUFFIX.sub("", shorter)


def _implements(layer_op: str, node_op: str) -> bool:
    layer_type, node_type = layer_op.lower(), node_op.lower()
    # A FusedConv is a Conv, but a SkipLayerNormalization is more than a LayerNormalization.
    plain = re.sub(r"^(fused|qlinear|nhwc|dynamicquantize)", "", layer_type)
    return plain.startswith(node_type) or any(
        alias in node_type for alias in _ALIASES.get(layer_type, ())
    )


class ModelGraph:
    """A model's nodes and their connections, with a lookup from layer names to nodes."""

    def __init__(self, nodes: Sequence[GraphNode]) -> None:
        self.nodes = [node for node in nodes if node[1] != "Constant" and node[3]]
        self.labels = [name or outputs[0] for name, _, _, outputs in self.nodes]
        producers = {tensor: index for index, node in enumerate(self.nodes) for tensor in node[3]}
        self.sources = [[producers[t] for t in node[2] if t in producers] for node in self.nodes]
        self.users: list[list[int]] = [[] for _ in self.nodes]
        for index, sources in enumerate(self.sources):
            for source in sources:
                self.users[source].append(index)
        # onnxruntime names an unnamed node after its operator and position.
        numbered = {
            f"{node[1]}_{index}": index for index, node in enumerate(self.nodes) if not node[0]
        }
        named = {node[0]: index for index, node in enumerate(self.nodes) if node[0]}
        self._by_node = {**numbered, **producers, **named}
        self._by_tensor = {**named, **producers}

    def find(self, name: str) -> int | None:
        """Returns the index of the node that a layer or tensor name refers to, or None."""
        is_tensor = "_nchwc" in name or "onnx_node_output" in name
        table = self._by_tensor if is_tensor else self._by_node
        return next((table[key] for key in _spellings(name) if key in table), None)

    def nodes_per_layer(self, layers: Sequence[LayerTiming]) -> list[set[int]]:
        """Returns, for each layer, the indexes of the nodes that the layer computes."""
        if any(layer.stands_for for layer in layers):
            return exported_nodes_per_layer(self.nodes, self.users, layers)
        covered = [
            {node for name in layer.covers or [layer.name] if (node := self.find(name)) is not None}
            for layer in layers
        ]
        owners = {node: position for position, nodes in enumerate(covered) for node in nodes}
        # A layer that resolves to one of these nodes claims no earlier nodes below. OpenCV needs
        # this rule: it adds an Identity layer named after an output that another layer computes.
        fully_matched = {
            node
            for layer, nodes in zip(layers, covered, strict=True)
            for node in nodes
            if _implements(layer.op, self.nodes[node][1])
        }
        for position, layer in enumerate(layers):
            is_partial = (
                layer.op in _NAMED_AFTER_LAST_NODE if layer.covers else len(covered[position]) == 1
            )
            if (
                layer.op
                and covered[position]
                and is_partial
                and min(covered[position]) not in fully_matched
            ):
                self._claim_upstream(min(covered[position]), layer.op, position, owners)
        self._claim_for_nameless(layers, covered, owners)
        # A subgraph that a provider compiled names no nodes, so it gets all unclaimed nodes.
        compiled_parts = [
            index for index, layer in enumerate(layers) if "ExecutionProvider_" in layer.name
        ]
        if compiled_parts:
            unclaimed = set(range(len(self.nodes))) - owners.keys()
            owners.update(dict.fromkeys(unclaimed, compiled_parts[0]))
            for position in compiled_parts:
                covered[position] |= unclaimed
        # Each remaining node was fused into a neighbour, usually an activation into the node
        # before.
        order = range(len(self.nodes))
        for nodes, neighbours in ((order, self.sources), (reversed(order), self.users)):
            for node in nodes:
                owned = [other for other in neighbours[node] if other in owners]
                # A residual Add is fused into the branch with no other consumer, not into the
                # shortcut.
                if node not in owners and owned:
                    owners[node] = owners[min(owned, key=lambda other: len(self.users[other]) > 1)]
        for node, position in owners.items():
            covered[position].add(node)
        return covered

    def _claim_for_nameless(
        self, layers: Sequence[LayerTiming], covered: list[set[int]], owners: dict[int, int]
    ) -> None:
        for anchor in dict.fromkeys(_MADE_FROM.values()):
            nameless = [
                position
                for position, layer in enumerate(layers)
                if not covered[position] and _MADE_FROM.get(layer.op) == anchor
            ]
            components = self._unclaimed_components(anchor, owners) if nameless else []
            if len(components) == len(nameless):
                for position, component in zip(nameless, components, strict=True):
                    owners.update(dict.fromkeys(component, position))

    def _unclaimed_components(self, anchor: str, owners: dict[int, int]) -> list[list[int]]:
        """Returns the connected sets of unclaimed nodes that contain `anchor`, in graph order."""
        components, visited = [], set(owners)
        for start, node in enumerate(self.nodes):
            if node[1] == anchor and start not in visited:
                component = [start]
                visited.add(start)
                for index in component:
                    neighbours = {*self.sources[index], *self.users[index]} - visited
                    component += neighbours
                    visited |= neighbours
                components.append(component)
        return components

    def _claim_upstream(self, last: int, op: str, position: int, owners: dict[int, int]) -> None:
        """Claims the nodes before `last`, as a fused layer often has its last node's name."""
        waiting = [last]
        while waiting and not _implements(op, self.nodes[node := waiting.pop()][1]):
            for source in self.sources[node]:
                if source not in owners:
                    owners[source] = position
                    waiting.append(source)


@dataclass
class MatchedLayers:
    """The smallest group of layers that computes the same nodes on both sides."""

    layers: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))
    # The label and operator of each node, in graph order. Empty for layers that a runtime added.
    nodes: dict[str, str] = field(default_factory=dict)
    name: str = ""
    op: str = ""
    # Some layers could not be matched by name, so the group holds all such layers of the operator.
    by_operator: bool = False


def align_layers(
    sides: Sequence[tuple[Sequence[GraphNode], Sequence[LayerTiming]]],
) -> list[MatchedLayers]:
    """Groups the layers of both sides by the nodes they compute.

    Each layer is in exactly one group.
    """
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while (parent := leaders.setdefault(key, key)) != key:
            leaders[key] = leaders.setdefault(parent, parent)
            key = leaders[key]
        return key

    on_both = set.intersection(
        *({bare_name(layer.name) for layer in layers} for _, layers in sides)
    )
    placed = []
    for side, (nodes, layers) in enumerate(sides):
        graph = ModelGraph(nodes)
        for layer, covered in zip(layers, graph.nodes_per_layer(layers), strict=True):
            node_operators = {graph.labels[node]: graph.nodes[node][1] for node in sorted(covered)}
            name = bare_name(layer.name)
            # Layers that a runtime adds have arbitrary numbers, so they are grouped by operator.
            by_operator = (
                graph.nodes
                and layer.op
                and layer.provider != COPY_PROVIDER
                and (name not in on_both or "_token_" in name or name == layer.op)
            )
            fallback_name = f"{layer.op} layers" if by_operator else name
            keys = [f"node {label}" for label in node_operators] or [f"layer {fallback_name}"]
            for key in keys[1:]:
                leaders[leader(key)] = leader(keys[0])
            placed.append((side, layer, keys[0], node_operators, fallback_name))
    groups: dict[str, MatchedLayers] = {}
    for side, layer, key, node_operators, fallback_name in placed:
        group = groups.setdefault(leader(key), MatchedLayers(name=fallback_name, op=layer.op))
        group.layers[side].append(layer.name)
        group.nodes.update(node_operators)
        group.by_operator |= bool(layer.stands_for) and len(node_operators) > 1
    for group in groups.values():
        if group.nodes:
            group.name = next(iter(group.nodes))
            operators = list(dict.fromkeys(group.nodes.values()))
            group.op = "+".join(operators[:3]) + ("+..." if len(operators) > 3 else "")
            group.name = f"{group.op} layers" if group.by_operator else group.name
    return list(groups.values())


CachedResult = TypeVar("CachedResult")
GraphWithLayers = tuple[Sequence[GraphNode], Sequence[LayerTiming]]


class LastResultCache(Generic[CachedResult]):
    """Caches the last result of a function of graphs and layers that ignores the layers' times."""

    def __init__(self, function: Callable[[Sequence[GraphWithLayers]], CachedResult]) -> None:
        self._function = function
        self._last: tuple[object, CachedResult] | None = None

    def __call__(self, sides: Sequence[GraphWithLayers]) -> CachedResult:
        key = [
            (graph, [(layer.name, layer.op, layer.covers, layer.stands_for) for layer in layers])
            for graph, layers in sides
        ]
        if not self._last or self._last[0] != key:
            self._last = key, self._function(sides)
        return self._last[1]
