"""Base classes that make a dataclass of each subclass.

`@dataclass` compiles up to six methods for each class, and a scan loads a hundred classes. That took a third of
doctor's own time. Here the classes share one of each method. `field`, `fields` and `replace` work as usual.
"""

from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, ClassVar, NoReturn, dataclass_transform


class _Fields:
    _fields: ClassVar[tuple[Field[Any], ...]]

    def __init_subclass__(cls) -> None:
        # Without a docstring, `dataclass` would work one out from the signature.
        cls.__doc__ = cls.__doc__ or cls.__name__
        made: Any = dataclass(init=False, repr=False, eq=False)(cls)
        cls._fields = fields(made)

    def __init__(self, *values: Any, **named: Any) -> None:
        for index, each in enumerate(self._fields):
            value = values[index] if index < len(values) else named.pop(each.name, each.default)
            if value is MISSING and callable(each.default_factory):
                value = each.default_factory()
            elif value is MISSING:
                raise TypeError(f"{type(self).__name__} needs the argument {each.name!r}.")
            object.__setattr__(self, each.name, value)
        if named or len(values) > len(self._fields):
            raise TypeError(f"{type(self).__name__} has no use for {[*named, *values[len(self._fields) :]]}.")

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in self._fields if each.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return self._compared() == other._compared() if type(other) is type(self) else NotImplemented

    def _compared(self) -> list[Any]:
        return [getattr(self, each.name) for each in self._fields if each.compare]


@dataclass_transform(field_specifiers=(field,))
class Struct(_Fields):
    """Like `@dataclass`."""


@dataclass_transform(field_specifiers=(field,), frozen_default=True)
class Frozen(_Fields):
    """Like `@dataclass(frozen=True)`."""

    def __hash__(self) -> int:
        hashed = (each for each in self._fields if each.compare and each.hash is not False)
        return hash(tuple(getattr(self, each.name) for each in hashed))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} is frozen. Use `replace` to change {name!r}.")
