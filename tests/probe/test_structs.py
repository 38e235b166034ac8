"""`Struct` and `Frozen` behave as the dataclasses that they stand for."""

from dataclasses import field, replace

import pytest

from doctor.model.structs import Frozen, Struct


class Card(Frozen):
    name: str
    memory: int = 0
    notes: list[str] = field(default_factory=list, compare=False, repr=False)


class Rack(Struct):
    cards: list[Card] = field(default_factory=list)


def test_values_come_by_position_by_name_or_from_defaults():
    assert vars(Card("a", notes=["x"])) == {"name": "a", "memory": 0, "notes": ["x"]}
    assert Rack().cards is not Rack().cards
    assert repr(Rack([replace(Card("a"), memory=2)])) == "Rack(cards=[Card(name='a', memory=2)])"


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), (("a",), {"name": "b"}), (("a",), {"size": 1}), (("a", 1, [], 2), {})]
)
def test_a_wrong_call_is_refused(values, named):
    with pytest.raises(TypeError):
        Card(*values, **named)


def test_only_a_frozen_one_has_a_hash_and_only_the_other_can_change():
    assert len({Card("a"), Card("a", notes=["x"]), Card("b")}) == 2
    with pytest.raises(AttributeError, match="frozen"):
        Card("a").memory = 1
    rack = Rack()
    rack.cards = [Card("a")]
    assert rack == Rack([Card("a")]) != Rack()
    with pytest.raises(TypeError):
        hash(rack)
