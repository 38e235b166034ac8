"""Keeps out of a log's advice the pins that its Python or its GPU cannot use."""

import re
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from doctor.advice.log_context import LogContext
from doctor.knowledge import table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.torch_builds import COMPANIONS, builds
from doctor.model.findings import Offer
from doctor.stack.torch_choice import runs_on

_PIN = r"""["']?([\w-]+)((?:<=?|==)\d[\d.]*\d|<\d)["']?(?= |$)"""


def usable(offer: Offer, log: LogContext) -> Offer:
    """An offer whose pin cannot be used says why, and keeps its other ways."""
    for step in (step for step in offer.by_hand if step.kind == "pip"):
        for name, versions in re.findall(_PIN, step.text):
            if why := _why_not(name, versions, log):
                others = (each for each in offer.by_hand if each != step)
                kept = [each._replace(text=re.sub(r"^Or, in", "In", each.text)) for each in others]
                return replace(offer, summary=why, by_hand=kept)
            newest = table("python")["newest_for"].get(name + versions)
            if newest and "python_release" not in log.facts and "Python" not in step.note:
                note = "; ".join(filter(None, [step.note, f"needs Python {newest} or older"]))
                noted = step._replace(note=note)
                offer = replace(offer, by_hand=[noted if each == step else each for each in offer.by_hand])
    return offer


def _why_not(name: str, versions: str, log: LogContext) -> str:
    python, gpu = log.facts.get("python_release"), log.facts.get("gpu") or f"sm_{log.capability}"
    change = f"Update the code that needs the old {name}"
    if name == "torch" or name in COMPANIONS:
        allowed = SpecifierSet(versions)
        fitting = [b for b in builds() if dict(b.companions, torch=b.version).get(name, "") in allowed]
        if fitting and log.capability and not any(runs_on(build, log.capability, None) for build in fitting):
            return f"{change}. Going back would bring a torch that has no kernels for the {gpu}."
        newest = max((each for build in fitting for each in build.pythons), key=numbers, default=None)
    else:
        newest = table("python")["newest_for"].get(name + versions)
    if python and newest and numbers(python) > numbers(newest):
        return (
            f"{change}, or use Python {newest} with {name}{versions}. That has no wheel for Python {python}."
        )
    return ""
