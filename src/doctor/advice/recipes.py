"""The recipes in fixes/, and which of them answer a finding."""

import os
import re
from functools import cache
from typing import Any

import tomli

from doctor.model.findings import Finding, Offer, Safety
from doctor.model.structs import Frozen

_PLACEHOLDER = r"\{(\w+)\}"


class Recipe(Frozen):
    id: str
    summary: str
    causes: list[str]
    # Lower comes first: the smallest change has the lowest.
    rank: int
    safety: Safety
    steps: list[dict[str, Any]]
    works_around: bool = False

    @property
    def placeholders(self) -> set[str]:
        return set(re.findall(_PLACEHOLDER, f"{self.summary} {self.steps}"))


@cache
def all_recipes() -> list[Recipe]:
    package = os.path.dirname(os.path.dirname(__file__))
    folder = os.path.join(package, "fixes")
    if not os.path.isdir(folder):
        # A checkout keeps them at its root.
        folder = os.path.join(package, os.pardir, os.pardir, "fixes")
    recipes = []
    for name in os.listdir(folder):
        if name.endswith(".toml"):
            with open(os.path.join(folder, name), "rb") as file:
                recipes.append(Recipe(id=name.removesuffix(".toml"), **tomli.load(file)))
    return sorted(recipes, key=lambda recipe: (recipe.rank, recipe.id))


def offers_for(finding: Finding) -> list[Offer]:
    """The recipes for its cause whose placeholders it can fill, in the order to try them."""
    offers = []
    for recipe in all_recipes():
        if finding.cause in recipe.causes and recipe.placeholders <= finding.values.keys():
            from doctor.model.steps import Tell, step_from

            steps = [step_from(table) for table in _filled(recipe.steps, finding.values)]
            told = [line for step in steps if isinstance(step, Tell) for line in step.lines]
            safety = "disruptive" if finding.may_be_intended and recipe.safety == "safe" else recipe.safety
            summary = _filled(recipe.summary, finding.values)
            offers.append(Offer(recipe.id, safety, summary, steps, recipe.works_around, told))
    return offers


def _filled(template: Any, values: dict[str, Any]) -> Any:
    """A placeholder that is a whole string keeps its value's type, and in a list a list is spliced in."""
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        items = [_filled(item, values) for item in template]
        return [part for item in items for part in (item if isinstance(item, list) else [item])]
    if not isinstance(template, str):
        return template
    if whole := re.fullmatch(_PLACEHOLDER, template):
        return values[whole[1]]
    return re.sub(_PLACEHOLDER, lambda name: str(values[name[1]]), template)
