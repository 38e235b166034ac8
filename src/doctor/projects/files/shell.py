"""Follows a shell script to the commands that it would run. Nothing is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from doctor.projects.files.declared import Position
from doctor.projects.files.options import UNKNOWN, Word

_BASH = Language(tree_sitter_bash.language())
_LONGEST_VALUE = 2**16
# Loops and functions can multiply the work.
_MOST_STEPS = 50_000
_TESTS = ("test", "command", "which", "grep", "nvidia-smi", "type")
_EXPANSION = re.compile(r"\$\{?(\w+)(?:(:?[-+=]|%%?|##?|//?)([^}]*))?\}?")


@dataclass
class Command:
    words: list[Word]
    # With those that are set in front of it.
    variables: dict[str, str]
    # False under a condition that the files do not decide.
    is_certain: bool = True
    # The text of the pipeline that feeds it.
    fed_by: str = ""


class Shell:
    def __init__(self, variables: dict[str, str]) -> None:
        """The script's assignments change `variables`."""
        self.variables, self._steps = variables, 0
        self._functions: dict[str, tuple[Node, Position]] = {}

    def commands(self, text: str, at: Position) -> Iterator[Command]:
        """What does not parse comes as one command with an unknown name."""
        return self._follow(Parser(_BASH).parse(text.encode(errors="replace")).root_node, at, True)

    def _follow(self, node: Node, at: Position, is_certain: bool) -> Iterator[Command]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError("its script has too many steps")
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "ERROR" | "command" if node.has_error:
                yield Command([Word(UNKNOWN, _position(node, at), _text(node))], {})
            case "command":
                yield from self._command(node, at, is_certain)
            case "variable_assignment":
                name, value = self._assigned(node)
                self.variables[name] = value if is_certain else UNKNOWN
            case "function_definition":
                self._functions[_text(parts[0])] = parts[-1], at
            case "list":
                yield from self._follow(parts[0], at, is_certain)
                goes_on = self._holds(parts[0])
                if goes_on is not any(child.type == "||" for child in node.children):
                    yield from self._follow(parts[-1], at, is_certain and goes_on is not None)
            case "pipeline":
                for index, part in enumerate(parts):
                    fed_by = _text(parts[0]) if index else ""
                    yield from (replace(each, fed_by=fed_by) for each in self._follow(part, at, is_certain))
            case "if_statement" | "elif_clause" | "case_statement":
                for condition, body in self._branches(node, parts):
                    if condition is not False:
                        for part in body:
                            yield from self._follow(part, at, is_certain and bool(condition))
                    if condition:
                        break
                    is_certain &= condition is False
            case "for_statement":
                for item in node.children_by_field_name("value"):
                    for word in self._words(item, at):
                        self.variables[_text(parts[0])] = word.text
                        yield from self._follow(parts[-1], at, is_certain)
            case _:
                for part in parts:
                    yield from self._follow(part, at, is_certain and node.type != "while_statement")

    def _branches(self, node: Node, parts: list[Node]) -> Iterator[tuple[bool | None, list[Node]]]:
        if node.type == "case_statement":
            value = self._value(parts[0])
            for item in parts[1:]:
                patterns = item.children_by_field_name("value")
                matches = any(fnmatchcase(value, self._value(each)) for each in patterns)
                yield None if UNKNOWN in value else matches, item.named_children[len(patterns) :]
            return
        others = [part for part in parts if part.type in ("elif_clause", "else_clause")]
        yield (
            True if node.type == "else_clause" else self._holds(parts[0]),
            [part for part in parts[node.type != "else_clause" :] if part not in others],
        )
        for other in (each for each in others if each.named_children):
            yield from self._branches(other, other.named_children)

    def _holds(self, node: Node) -> bool | None:
        """A command that does work is taken to succeed. None for a test that the files do not decide."""
        parts = node.named_children
        signs = [
            _text(child) for child in node.children if not child.is_named or child.type == "test_operator"
        ]
        if node.type == "command":
            name = _text(node.child_by_field_name("name"))
            return None if name in _TESTS else name != "false"
        if {"&&", "||"} & set(signs) and len(parts) == 2:
            both, deciding = [self._holds(part) for part in parts], "||" in signs
            return deciding if deciding in both else None if None in both else not deciding
        if node.type in ("test_command", "redirected_statement", "pipeline") and parts:
            return self._holds(parts[-1] if node.type == "pipeline" else parts[0])
        values = [self._value(part) for part in parts if part.type != "test_operator"]
        if node.type.endswith("_expression") and not any(UNKNOWN in value for value in values):
            if signs in (["="], ["=="], ["!="]) and len(values) == 2:
                return fnmatchcase(*values) == (signs != ["!="])
            if signs in (["-n"], ["-z"]):
                return any(values) == (signs == ["-n"])
        return True if node.type in ("variable_assignment", "declaration_command", "subshell") else None

    def _command(self, node: Node, at: Position, is_certain: bool) -> Iterator[Command]:
        assigned = dict(self._assigned(each) for each in node.children if each.type == "variable_assignment")
        nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        outer = node
        while outer.parent and outer.parent.type == "list" and outer.next_sibling is None:
            outer = outer.parent
        # The parser takes the words after a redirection for more of its files.
        if outer.parent:
            for redirection in outer.parent.children_by_field_name("redirect"):
                nodes += redirection.children_by_field_name("destination")[1:]
        if not (words := [word for each in nodes for word in self._words(each, at)]):
            return
        if function := self._functions.get(words[0].text):
            yield from self._follow(*function, is_certain)
        else:
            yield Command(words, self.variables | assigned, is_certain)

    def _assigned(self, node: Node) -> tuple[str, str]:
        value = node.child_by_field_name("value")
        return _text(node.child_by_field_name("name")), self._value(value) if value else ""

    def _words(self, node: Node, at: Position) -> list[Word]:
        value, written = self._value(node), _text(node)
        is_split = "$" in written and not set(written) & set("\"'")
        return [
            Word(each, _position(node, at), written.strip("\"'"))
            for each in (value.split() if is_split else [value])
        ]

    def _value(self, node: Node) -> str:
        text = _text(node)
        if node.type == "raw_string":
            return text[1:-1]
        if node.type in ("simple_expansion", "expansion"):
            return expanded(text.strip(), self.variables)
        if node.type.endswith("substitution") or node.type in ("arithmetic_expansion", "array"):
            return UNKNOWN
        data, done, value = node.text or b"", 0, ""
        for child in (each for each in node.named_children if each.type != "string_content"):
            start = child.start_byte - node.start_byte + len(_text(child)) - len(_text(child).lstrip())
            value += _unescaped(data[done:start], node) + self._value(child)
            done = child.end_byte - node.start_byte
        value += _unescaped(data[done:], node)
        return (value[1:-1] if node.type == "string" else value)[:_LONGEST_VALUE]


def expanded(text: str, variables: dict[str, str]) -> str:
    """With the values of its variables."""

    def value(found: re.Match[str]) -> str:
        own, sign, word = variables.get(found[1]), (found[2] or "").lstrip(":"), found[3] or ""
        if sign in ("-", "=", "+"):
            return expanded(word, variables) if bool(own) == (sign == "+") else own or ""
        return UNKNOWN if own is None or sign else own

    return _EXPANSION.sub(value, text)[:_LONGEST_VALUE]


def _unescaped(data: bytes, node: Node) -> str:
    escaped = r"[$`\"\\]" if node.type == "string" else "."
    return re.sub(rf"\\(?:\n|({escaped}))", r"\1", data.decode(errors="replace"))


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _position(node: Node, at: Position) -> Position:
    row, column = node.start_point
    return Position(at.file, at.number + row, column=column + (0 if row else at.column))
