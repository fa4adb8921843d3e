"""Edits one value in YAML text, and leaves the comments, quotes and layout around it alone."""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any

import yaml

from matrix.investigate.patches.changes import CannotPatch, SetFlag
from matrix.investigate.patches.command_words import flag_edit
from matrix.investigate.patches.drafts import FileDraft, line_start, next_line_start, splice

# The index of a document, followed by keys and list indexes.
YamlPath = tuple[str | int, ...]
YamlValue = str | dict[str, Any] | list[Any] | None
# Matches an anchor or a tag, which is part of a node's position but not of its value.
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_MAX_COPIED_NODES = 1000


class _AliasLocatingLoader(yaml.SafeLoader):
    """Gives each alias its own position. PyYAML gives an alias the position of its anchor."""

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            node = copy.copy(node)
            node.start_mark, node.end_mark = event.start_mark, event.end_mark
        return node


def _own_entries(node: yaml.Node | None) -> dict[str | int, tuple[yaml.Node, yaml.Node]]:
    """Returns the node where each entry starts, and the entry's value."""
    if isinstance(node, yaml.SequenceNode):
        return {index: (item, item) for index, item in enumerate(node.value)}
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): (key, value) for key, value in pairs}


def children_of(node: yaml.Node | None) -> dict[str | int, yaml.Node]:
    """Returns the items of a list by index, or the values of a mapping with its merged keys."""
    children = {key: value for key, (_, value) in _own_entries(node).items()}
    if merge := children.pop("<<", None):
        for source in merge.value if isinstance(merge, yaml.SequenceNode) else [merge]:
            children = children_of(source) | children
    return children


def text_of(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""


def _scalar(value: str, style: str | None = None, in_flow: bool = False) -> str:
    if style == "'" and "\n" not in value:
        return "'" + value.replace("'", "''") + "'"
    is_plain = re.fullmatch(r"-*[\w/][\w ./=:,$@+-]*(?<![ :])", value) and ": " not in value
    # YAML 1.2 has more forms of numbers than PyYAML knows.
    is_special = re.fullmatch(r"[-\d.][\d.eEo+-]*", value) or (in_flow and "," in value)
    if is_plain and not (style or is_special) and yaml.safe_load(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def _flow(value: YamlValue, style: str | None = None, in_flow: bool = True) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return "null" if value is None else _scalar(value, style, in_flow)


def _block(key: str | None, value: YamlValue, style: str | None = None) -> list[str]:
    """Returns the lines of a mapping's entry, or of a list's item if `key` is None."""
    if not (value and isinstance(value, dict | list)):
        return [f"{'-' if key is None else f'{key}:'} {_flow(value, style, in_flow=False)}"]
    entries = value.items() if isinstance(value, dict) else [(None, item) for item in value]
    lines = [f"  {line}" for name, item in entries for line in _block(name, item)]
    return ["-" + lines[0][1:], *lines[1:]] if key is None else [f"{key}:", *lines]


def _nested(keys: Sequence[str | int], value: YamlValue) -> YamlValue:
    for key in reversed(keys):
        value = [value] if isinstance(key, int) else {key: value}
    return value


class YamlText:
    """The YAML documents of one draft."""

    def __init__(self, draft: FileDraft) -> None:
        self.draft = draft
        self._parsed: tuple[str, yaml.Node] | None = None

    def node(self, path: YamlPath) -> yaml.Node | None:
        if not self._parsed or self._parsed[0] != self.draft.text:
            try:
                documents = list(yaml.compose_all(self.draft.text, Loader=_AliasLocatingLoader))
            except (yaml.YAMLError, RecursionError) as error:
                raise CannotPatch(f"{self.draft.path} cannot be read as YAML.") from error
            self._parsed = self.draft.text, yaml.SequenceNode("", documents)
        node: yaml.Node | None = self._parsed[1]
        for key in path:
            node = children_of(node).get(key)
        return node

    def _is_alias(self, node: yaml.Node) -> bool:
        is_block_mapping = isinstance(node, yaml.MappingNode) and not node.flow_style
        source = self.draft.text[node.start_mark.index : node.end_mark.index]
        return source.startswith("*") and not (is_block_mapping and " " in source)

    def _start(self, node: yaml.Node) -> int:
        match = _PROPERTIES.match(self.draft.text, node.start_mark.index, node.end_mark.index)
        return match.end() if match else int(node.start_mark.index)

    def _end(self, node: yaml.Node) -> int:
        """Returns where a node's text ends. PyYAML includes the comments after a block."""
        is_block = isinstance(node, yaml.CollectionNode) and not node.flow_style
        if is_block and not self._is_alias(node):
            return self._end(list(_own_entries(node).values())[-1][1])
        return len(self.draft.text[: node.end_mark.index].rstrip())

    def _replace(self, start: int, end: int, new: str = "") -> None:
        self.draft.text = splice(self.draft.text, start, end, new)

    def _flow_text(self, node: yaml.Node) -> str:
        """Returns a node on one line, with its aliases and merged keys written out."""
        budget = iter(range(_MAX_COPIED_NODES))

        def write(node: yaml.Node) -> str:
            if next(budget, None) is None:
                raise CannotPatch(f"an anchor in {self.draft.path} is too large to write out.")
            items = children_of(node).items()
            if isinstance(node, yaml.MappingNode):
                pairs = (f"{_scalar(str(key), in_flow=True)}: {write(item)}" for key, item in items)
                return "{" + ", ".join(pairs) + "}"
            if isinstance(node, yaml.SequenceNode):
                return "[" + ", ".join(write(item) for _, item in items) + "]"
            is_typed = re.search(r":(int|float|bool|null)$", node.tag)
            return (node.value or "null") if is_typed else _scalar(node.value, in_flow=True)

        return write(node)

    def _detach(self, path: YamlPath) -> None:
        """Writes out the aliases along a path, so that an edit there leaves their anchors alone."""
        for depth in range(2, len(path) + 1):
            if not (node := self.node(path[:depth])):
                return
            if path[depth - 1] not in _own_entries(self.node(path[: depth - 1])):
                self._add(path[: depth - 1], path[depth - 1], None)
                placeholder = self.node(path[:depth])
                assert placeholder
                self._replace(
                    self._start(placeholder), self._end(placeholder), self._flow_text(node)
                )
            elif self._is_alias(node):
                start, end = node.start_mark.index, node.end_mark.index
                merged = f"{{<<: {self.draft.text[start:end]}}}"
                is_mapping = isinstance(node, yaml.MappingNode)
                self._replace(start, end, merged if is_mapping else self._flow_text(node))

    def _flow_entry(self, key: str | None, value: YamlValue, style: str | None = None) -> str:
        """Returns a mapping's entry on one line, or a list's item if `key` is None."""
        # kubectl reads a file that starts with a brace as JSON.
        if self.draft.text.lstrip().startswith("{"):
            return json.dumps({key: value})[1:-1] if key else json.dumps(value)
        return f"{key}: {_flow(value)}" if key else _flow(value, style)

    def _add(self, path: YamlPath, key: str | int, value: YamlValue) -> None:
        """Adds a key to a mapping, or an item at index `key` of a list."""
        node = self.node(path)
        assert isinstance(node, yaml.CollectionNode)
        entries = list(_own_entries(node).values())
        name = key if isinstance(key, str) else None
        # The new entry follows `before`.
        before = entries[-1 if name else int(key) - 1] if entries else None
        style = getattr(before[1], "style", None) if before and not name else None
        if node.flow_style:
            entry = self._flow_entry(name, value, style)
            end = self._end(before[1]) if before else node.end_mark.index - 1
            self._replace(end, end, f", {entry}" if before else entry)
            return
        assert before
        text, start = self.draft.text, before[0].start_mark.index
        start = start if name else text.rindex("-", 0, start)
        indent = " " * (start - line_start(text, start))
        end = next_line_start(text, self._end(before[1]))
        lines = _block(name, value, style if style in ("'", '"') else None)
        self._replace(end, end, "".join(f"{indent}{line}\n" for line in lines))

    def insert(self, path: YamlPath, index: int, value: YamlValue) -> None:
        """Inserts an item into a list, after the item at `index - 1`."""
        self._detach(path)
        self._add(path, index, value)

    def set(self, path: YamlPath, value: YamlValue, may_be_number: bool = False) -> None:
        """Sets a scalar, and creates the mappings and lists above it that are missing."""
        self._detach(path[:-1])
        depth = max(depth for depth in range(len(path) + 1) if self.node(path[:depth]))
        node, parent = self.node(path[:depth]), self.node(path[: depth - 1])
        assert node
        if depth < len(path) and isinstance(node, yaml.CollectionNode):
            self._add(path[:depth], path[depth], _nested(path[depth + 1 :], value))
        elif path[depth - 1] not in _own_entries(parent):
            self._add(path[: depth - 1], path[depth - 1], value)
        else:
            style, value = getattr(node, "style", None), _nested(path[depth:], value)
            new = _flow(value, style, bool(getattr(parent, "flow_style", False)))
            was_number = node.tag.endswith((":int", ":float"))
            if may_be_number and was_number and re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", str(value)):
                new = str(value)
            start, end = self._start(node), self._end(node)
            if start >= end:
                # The value is empty. In a flow mapping such as {NAME}, the colon is missing too.
                start, new = end, f" {new}" if self.draft.text[end - 1] in ":-" else f": {new}"
            self._replace(start, end, new)

    def replace_entry(self, path: YamlPath, key: str, value: str) -> None:
        """Puts another key and value in the place of a mapping's entry."""
        self._detach(path[:-1])
        if not (entry := _own_entries(self.node(path[:-1])).get(path[-1])):
            raise CannotPatch(f"`{path[-1]}` in {self.draft.path} comes from an anchor.")
        self._replace(entry[0].start_mark.index, self._end(entry[1]), self._flow_entry(key, value))

    def set_shell_text(self, path: YamlPath, new: str) -> None:
        """Sets a command. A command that spans several lines keeps its line breaks if it can."""
        self._detach(path)
        node = self.node(path)
        assert node
        start, end = self._start(node), self._end(node)
        old_words, new_words = text_of(node).split(), new.split()
        shared = 0
        while shared < min(len(old_words), len(new_words)) - 1:
            if old_words[shared] != new_words[shared]:
                break
            shared += 1
        source, original = self.draft.text[start:end], self.draft.text
        added = " ".join(new_words[shared : shared + 1 + len(new_words) - len(old_words)])
        # Try each occurrence of the first word that differs, until YAML reads the new command.
        for match in re.finditer(re.escape(old_words[shared]), source):
            self.draft.text = splice(original, start + match.start(), start + match.end(), added)
            try:
                if text_of(self.node(path)) == new:
                    return
            except CannotPatch:
                continue
        self.draft.text = original
        self.set(path, new)

    def set_flag(self, lists: Sequence[YamlPath], change: SetFlag) -> bool:
        """Sets a flag in a command whose words are in these lists."""
        paths = [(*path, index) for path in lists for index in children_of(self.node(path))]
        words = [text_of(self.node(path)) for path in paths]
        if not (edit := flag_edit(words, change, may_continue=True)):
            return False
        path = paths[edit.index]
        if edit.replacement is not None and " " in words[edit.index]:
            self.set_shell_text(path, edit.replacement)
        elif edit.replacement is not None:
            self.set(path, edit.replacement)
        for offset, word in enumerate(edit.added, start=1):
            self.insert(path[:-1], int(path[-1]) + offset, word)
        return True
