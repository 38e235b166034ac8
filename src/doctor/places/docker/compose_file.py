"""Reads a Compose file with its line numbers, and changes a service's settings with the fewest keystrokes.

The text is edited and never written out again, so comments, quoting and layout stay. Each edit is parsed
again, and counts only if it gives exactly the intended document.
"""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from doctor.model.errors import DoctorError

Key = str | int


class ComposeFileError(DoctorError):
    pass


class _Constructor(SafeConstructor):
    def tagged(self, _: str, node: Node) -> Any:
        """Compose's own tags, such as `!reset` and `!override`."""
        if isinstance(node, MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, SequenceNode) else node.value


_Constructor.add_multi_constructor("!", _Constructor.tagged)


def load(text: str) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    with warnings.catch_warnings(action="ignore"):
        return reader.load(text)


class ComposeFile:
    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        try:
            self.data = load(text)
            with warnings.catch_warnings(action="ignore"):
                self._root = YAML(typ="safe", pure=True).compose(text)
        except (YAMLError, ValueError, TypeError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            # The parser's full message quotes the line, and a duplicate key's quotes its values. Either may be secret.
            problem = str(getattr(error, "problem", None) or getattr(error, "reason", "it cannot be parsed"))
            where = f"{path}:{mark.line + 1}" if mark else path
            problem = problem.partition(" with value")[0]
            raise ComposeFileError(f"{where} is not valid YAML: {problem}.") from error
        if not isinstance(self.data, dict) or not self.data.keys() & {"services", "include"}:
            raise ComposeFileError(f"{path} is not a Compose file: it has no `services`.")

    @property
    def services(self) -> dict[str, dict[str, Any]]:
        listed = self.data.get("services")
        if not isinstance(listed, dict):
            return {}
        return {str(name): settings for name, settings in listed.items() if isinstance(settings, dict)}

    def lines(self, service: str) -> dict[str, str]:
        entry = self._entry(["services", service])
        if entry is None:
            return {}
        keys = [key for key, _ in entry[1].value] if isinstance(entry[1], MappingNode) else []
        found = {"": entry[0], **{str(key.value): key for key in keys}}
        return {name: f"{self.path}:{node.start_mark.line + 1}" for name, node in found.items()}

    def with_setting(self, service: str, key: str, value: Any) -> "ComposeFile":
        edited = self._with(["services", service, key], value)
        # What other services took from this one through an anchor, they now get in their own right.
        for other, settings in self.services.items():
            if other != service and key in settings and edited.services[other].get(key) != settings[key]:
                edited = edited._with(["services", other, key], settings[key])
        if edited.services != {**self.services, service: {**self.services[service], key: value}}:
            raise ComposeFileError(f"{self.path} shares the settings of {service} with another service.")
        return edited

    def _with(self, path: list[Key], value: Any) -> "ComposeFile":
        old, entry = _at(self.data, path), self._entry(path)
        if old == value:
            return self
        if entry and self._stands_here(*entry) and (parts := _parts_to_change(old, value)) is not None:
            edited = self
            for part in parts:
                edited = edited._with([*path, part], value[part])
            return edited
        for text in self._edits(path, entry, old, value):
            try:
                edited = ComposeFile(self.path, text)
            except ComposeFileError:
                continue
            if _at(edited.data, path) == value and _without(edited.data, path) == _without(self.data, path):
                return edited
        setting = ".".join(map(str, path))
        raise ComposeFileError(f"{setting} is written in {self.path} in a way that doctor cannot edit.")

    def _edits(self, path: list[Key], entry: tuple[Node, Node] | None, old: Any, value: Any) -> Iterator[str]:
        text = self.text
        if entry is None:
            yield from self._additions(path, value)
            return
        key, node = entry
        if not self._stands_here(key, node):
            yield self._without_alias(key, lambda _: _inline(value))
            return
        start, end = node.start_mark.index, self._end(node)
        start += anchor.end() if (anchor := re.match(r"(?:[&!]\S+\s+)+", text[start:end])) else 0
        if isinstance(old, str) and isinstance(value, str):
            before, after = _difference(old, value)
            for match in re.finditer(re.escape(before), text[start:end]):
                yield text[: start + match.start()] + after + text[start + match.end() :]
        yield text[:start] + _inline(value) + text[end:]
        yield f"{text[: key.end_mark.index]}: {_inline(value)}{text[end:]}"

    def _additions(self, path: list[Key], value: Any) -> Iterator[str]:
        text, name = self.text, path[-1]
        newline = "\r\n" if "\r\n" in text else "\n"
        if (entry := self._entry(path[:-1])) is None:
            return
        key, parent = entry
        if not self._stands_here(key, parent):
            yield self._without_alias(key, lambda alias: f"{{<<: {alias[0]} , {name}: {_inline(value)}}}")
            return
        last = parent.value[-1] if parent.value else None
        end = self._end(last[1] if isinstance(last, tuple) else last) if last else parent.end_mark.index - 1
        if getattr(parent, "flow_style", True) or last is None:
            item = _inline(value) if isinstance(name, int) else f"{name}: {_inline(value)}"
            yield f"{text[:end]}{', ' if last else ''}{item}{text[end:]}"
            return
        first = parent.value[0] if isinstance(name, int) else parent.value[0][0]
        line = text[text.rfind("\n", 0, first.start_mark.index) + 1 :]
        indent = line[: len(line) - len(line.lstrip(" "))]
        lines = _block([value] if isinstance(name, int) else {name: value})
        # At the end if it can be found, and else right under the heading.
        for after in (end, key.end_mark.index):
            end = after + len(re.split(r"\r?\n", text[after:], maxsplit=1)[0])
            yield text[:end] + "".join(newline + indent + line for line in lines) + text[end:]

    def _without_alias(self, key: Node, replacement: Callable[[re.Match[str]], str]) -> str:
        start = key.end_mark.index
        return self.text[:start] + re.sub(r"\*[^\s,\]}]+", replacement, self.text[start:], count=1)

    def _entry(self, path: list[Key]) -> tuple[Node, Node] | None:
        """The key and the value as they are written there, without what a merge brings. An item is its own key."""
        entry = (self._root, self._root)
        for step in path:
            node = entry[1]
            if not self._stands_here(*entry) or isinstance(node, ScalarNode):
                return None
            if isinstance(node, SequenceNode):
                found = [(item, item) for index, item in enumerate(node.value) if index == step]
            else:
                found = [pair for pair in node.value if pair[0].value == step]
            if not found:
                return None
            entry = found[0]
        return entry

    def _stands_here(self, key: Node, node: Node) -> bool:
        """False for an alias, whose node is the anchor's further up."""
        return bool(node.start_mark.index >= key.start_mark.index)

    def _end(self, node: Node) -> int:
        while not isinstance(node, ScalarNode) and not getattr(node, "flow_style", True) and node.value:
            node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        return len(self.text[: node.end_mark.index].rstrip())


def _parts_to_change(old: Any, new: Any) -> list[Key] | None:
    """None when it has to be replaced whole."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        return [key for key in new if key not in old or old[key] != new[key]]
    if isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        return [index for index, item in enumerate(new) if old[index : index + 1] != [item]]
    return None


def _difference(old: str, new: str) -> tuple[str, str]:
    """The words that differ, and never none of the old ones."""
    before, after = re.split(r"(\s+)", old), re.split(r"(\s+)", new)
    for side in (-1, 0):
        while len(before) > 1 and len(after) > 1 and before[side] == after[side]:
            del before[side], after[side]
    return "".join(before), "".join(after)


def _at(data: Any, path: list[Key]) -> Any:
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data


def _without(data: Any, path: list[Key]) -> Any:
    """The service that the path leads into, with all else in it."""
    # Through JSON, so that nothing in the copy is shared.
    service = json.loads(json.dumps(_at(data, path[:2]), default=str))
    parent = _at(service, path[2:-1])
    if isinstance(parent, dict):
        parent.pop(path[-1], None)
    elif isinstance(parent, list) and isinstance(index := path[-1], int):
        del parent[index : index + 1]
    return service


def _inline(value: Any) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./=:@-]*\w|\d+[gm]b", value, re.ASCII)
    # Compose 1 reads YAML 1.1, where more words mean true and false.
    if is_plain and value.lower() not in ("yes", "no", "on", "off", "true", "false", "null"):
        return str(value)
    return json.dumps(value, default=str, ensure_ascii=False)


def _block(value: Any) -> list[str]:
    lines = []
    for key, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
        nested = isinstance(item, dict) or (isinstance(item, list) and any(isinstance(i, dict) for i in item))
        inner = _block(item) if nested and item else [_inline(item)]
        if key is None:
            lines += [f"- {inner[0]}", *(f"  {line}" for line in inner[1:])]
        elif nested and item:
            lines += [f"{key}:", *(f"  {line}" for line in inner)]
        else:
            lines.append(f"{key}: {inner[0]}")
    return lines
