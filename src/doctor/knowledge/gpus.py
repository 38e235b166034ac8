"""GPU generations, and GPUs by the names that people type."""

import re
from functools import cache
from typing import NamedTuple

from doctor.knowledge import table
from doctor.model.errors import UsageError
from doctor.model.text import listed

# The compute capability that each generation begins with.
TURING, AMPERE, HOPPER, BLACKWELL = 75, 80, 90, 100
_BRAND_WORDS = {"nvidia", "geforce", "tesla", "gpu"}
_SERIES_WORDS = {"rtx", "gtx", "gt", "quadro", "jetson"}
_LAPTOP = r"laptop|mobile|notebook|embedded|max.?q.design"
# 3g.40gb is a MIG instance of 40 GB.
_MIG = r"(?<![a-z\d])\dg[._](\d{1,3})gb"
_SIZE = r"(?<![a-z\d.])(\d{1,4}) ?g(?:i?b)?(?![a-z\d])"


class Generation(NamedTuple):
    capability: int
    architecture: str
    first_toolkit: str
    names: str
    tegra: bool = False
    example: str = ""


class Model(NamedTuple):
    name: str
    capability: int


@cache
def generations() -> dict[int, Generation]:
    return {row["capability"]: Generation(**row) for row in table("gpus")["generation"]}


def dotted(capability: int) -> str:
    return f"{capability // 10}.{capability % 10}"


def is_tegra(capability: int) -> bool:
    return capability in generations() and generations()[capability].tegra


def desktop_capabilities() -> list[int]:
    return [capability for capability in generations() if not is_tegra(capability)]


def shares_memory(capability: int) -> bool:
    """Jetson modules, Thor and the GB10 have no memory of their own."""
    return capability in (101, 110, 121) or is_tegra(capability)


def cpu_beside(gpu: str) -> str:
    """Grace, Spark and Jetson GPUs come on one board with an Arm CPU. Nearly all others sit beside an x86-64."""
    name, capability = model_named(gpu)
    return "aarch64" if shares_memory(capability) or re.match(r"G[HB][23]00", name) else "x86_64"


def models() -> list[Model]:
    return list(dict.fromkeys(_models_by_key().values()))


def find_model(text: str) -> Model | None:
    """The GPU meant by a name (`RTX 5090`, `NVIDIA A100-SXM4-80GB`) or a capability (`12.1`, `sm_121a`)."""
    text = text.strip().lower()
    written = re.fullmatch(r"(?:sm|compute|cc)[_ -]?(\d\d?)\.?(\d)[af]?|(\d\d?)\.(\d)[af]?", text, re.ASCII)
    if written:
        capability = int("".join(filter(None, written.groups())))
        return Model(f"sm_{capability} GPU", capability) if capability >= 30 else None
    if re.fullmatch(r"\d{2,3}", text, re.ASCII) and int(text) in generations():
        return Model(f"sm_{text} GPU", int(text))
    words = _words(re.sub(f"{_MIG}|{_SIZE}", " ", text))
    # The RTX 6000 exists in three generations, and only its last has PRO in its name.
    as_pro = ["rtx", "pro", *(word for word in words if word not in ("rtx", "pro"))]
    model = (_longest_match(as_pro) if {"pro", "blackwell"} & set(words) else None) or _longest_match(words)
    named = {each.architecture.lower() for each in generations().values()}.intersection(words)
    row = model and generations().get(model.capability)
    if model is None or (row and named - {row.architecture.lower()}):
        return None
    return model._replace(name=f"{model.name} Laptop") if re.search(_LAPTOP, text) else model


def _longest_match(words: list[str]) -> Model | None:
    """What follows the model, such as its form factor or its edition, does not change the capability."""
    keys = ("".join(words[:length]) for length in range(len(words), 0, -1))
    return next((_models_by_key()[key] for key in keys if key in _models_by_key()), None)


def memory_sizes(text: str) -> list[int]:
    """The GiB that the named card is sold with, or those in its name, as in `A100-SXM4-40GB`."""
    name, rows = model_named(text).name, table("gpus")
    if written := re.search(_MIG, text.lower()) or re.search(_SIZE, text.lower()):
        return [rows["memory_in_name"].get(f"{name} {written[1]}", int(written[1]))]
    if "mig" in _words(text):
        return []
    return [int(size) for size, names in rows["memory"].items() if name in re.split(r",\s*", names)]


def model_named(text: str) -> Model:
    if model := find_model(text):
        return model
    from difflib import get_close_matches

    by_key = _models_by_key()
    nearest = dict.fromkeys(by_key[key].name for key in get_close_matches("".join(_words(text)), by_key))
    hint = f"Did you mean {listed(nearest, 'or')}? " if nearest else ""
    raise UsageError(f"Unknown GPU {text!r}. {hint}A compute capability works too, such as 12.1 or sm_121.")


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", text.lower()) if word not in _BRAND_WORDS]


@cache
def _models_by_key() -> dict[str, Model]:
    by_key: dict[str, Model] = {}
    names = {each.capability: each.names for each in generations().values()} | table("gpus")["kepler"]
    for capability, entries in names.items():
        for entry in entries.split(","):
            spellings = entry.strip().split("=")
            model = Model(spellings[0], int(capability))
            for words in map(_words, spellings):
                by_key["".join(words)] = model
                if words[0] in _SERIES_WORDS:
                    by_key.setdefault("".join(words[1:]), model)
    return by_key


def named_gpus(text: str | None) -> list[str]:
    """Each GPU that `--gpu` names, once."""
    typed = [name.strip() for name in text.split(",")] if text is not None else []
    typed = [each for each in typed if each] or typed
    # Of one model in several sizes, the smallest decides.
    by_size = sorted(typed, key=lambda name: max(memory_sizes(name), default=0), reverse=True)
    return list((dict.fromkeys(map(model_named, typed), "") | {model_named(n): n for n in by_size}).values())
