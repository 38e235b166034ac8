"""Turns facts into JSON values and back, checking every type: a probe's reply and a file are both untrusted."""

import dataclasses
import sys
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

from doctor.model.address import Address

T = TypeVar("T")
Decoder = Callable[[Any], Any]

_JSON_NAMES = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}


class ShapeError(ValueError):
    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{path.lstrip('.') or 'it'} {problem}")
        self.problem = problem
        self.path = path

    def inside(self, step: str) -> "ShapeError":
        return ShapeError(self.problem, step + self.path)


def encode(value: Any) -> Any:
    if isinstance(value, Address):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return value


def decode(kind: type[T], value: Any, strict: bool = False) -> T:
    """A key that `kind` does not have is passed over, since a later release may add some to a file.

    `strict` refuses it, for what this release's own code has sent.
    """
    decoded: T = _decoder(typing.cast(Any, kind), strict)(value)
    return decoded


@cache
def _decoder(kind: Any, strict: bool) -> Decoder:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind is Address:
        return lambda value: Address.from_json(_decoder(dict[str, str | None], strict)(value))
    if dataclasses.is_dataclass(kind):
        return _record_decoder(kind, strict)
    if origin in (types.UnionType, typing.Union):
        present = _decoder(next(argument for argument in arguments if argument is not types.NoneType), strict)
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return lambda value: _one_of(arguments, value)
    if kind == list[str]:
        return _texts
    if origin is list:
        return lambda value: _items(_decoder(arguments[0], strict), _exactly(list, value))
    if origin is dict:
        item = _decoder(arguments[1], strict)
        return lambda value: {key: _at(key, item, entry) for key, entry in _exactly(dict, value).items()}
    if kind is str:
        # The hosts of a fleet say the same things.
        return lambda value: sys.intern(_exactly(str, value))
    if kind is float:
        return lambda value: float(value) if type(value) is int else _exactly(float, value)
    return lambda value: _exactly(kind, value)


def _record_decoder(kind: Any, strict: bool) -> Decoder:
    fields = dataclasses.fields(kind)
    required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]
    kinds: dict[str, Any] = {field.name: field.type for field in fields}

    def decode_record(value: Any) -> Any:
        # A pool has decoded it already.
        if type(value) is kind:
            return value
        _exactly(dict, value)
        for name in required:
            if name not in value:
                raise ShapeError("is missing", f".{name}")
        if strict and (unknown := value.keys() - kinds.keys()):
            raise ShapeError("is not a known key", f".{min(unknown)}")
        known = (key for key in value if key in kinds)
        return kind(**{key: _at(key, _decoder(kinds[key], strict), value[key]) for key in known})

    return decode_record


def _items(decoder: Decoder, values: list[Any]) -> list[Any]:
    decoded = []
    try:
        for value in values:
            decoded.append(decoder(value))
    except ShapeError as error:
        raise error.inside(f"[{len(decoded)}]") from None
    return decoded


def _texts(values: Any) -> list[str]:
    """Most values in a snapshot are these, so they skip the call for each item."""
    if set(map(type, _exactly(list, values))) <= {str}:
        return list(map(sys.intern, values))
    return _items(_decoder(str, False), values)


def _at(key: str, decoder: Decoder, value: Any) -> Any:
    try:
        return decoder(value)
    except ShapeError as error:
        raise error.inside(f".{key}") from None


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ShapeError(f"should be {_JSON_NAMES.get(kind, 'a number')}")
    return value


def _one_of(choices: tuple[Any, ...], value: Any) -> Any:
    if value not in choices:
        raise ShapeError(f"should be one of {', '.join(choices)}")
    return value
