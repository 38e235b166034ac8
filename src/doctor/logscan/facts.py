"""What a log says about the machine, by the messages in knowledge/log_facts.toml."""

from collections.abc import Container
from typing import NamedTuple

from doctor.knowledge import table
from doctor.knowledge.gpus import dotted, find_model
from doctor.logscan.search import Sightings
from doctor.logscan.signs import Sign


class Fact(NamedTuple):
    """The values in the sign's messages become facts, and so does `flag` when one of them is seen."""

    sign: Sign
    flag: str


FACTS = [
    Fact(Sign(tuple(row["messages"]), unless=tuple(row.get("unless", ()))), row.get("flag", ""))
    for row in table("log_facts")["fact"]
]
# The facts that a person is shown, and what stands before each.
LABELS = {
    "gpu": "",
    "capability": "compute capability",
    "driver": "driver",
    "toolkit": "CUDA toolkit",
    "python": "Python",
    "torch": "torch",
    "triton": "Triton",
    "vllm": "vLLM",
    "xformers": "xformers",
    "sglang": "SGLang",
    "mineru_version": "MinerU",
    "ollama": "Ollama",
    "comfyui": "ComfyUI",
    "paddle": "Paddle",
}


def facts_in(sightings: Sightings, harmless_lines: Container[int]) -> dict[str, str]:
    """A library that prints a harmless line in passing is not thereby the program that failed."""
    facts: dict[str, str] = {}
    for sign, flag in FACTS:
        for hit in sightings.hits(sign):
            is_in_passing = flag.startswith("uses_") and hit.line_number in harmless_lines
            if not is_in_passing and ("gpu" not in hit.values or find_model(hit.values["gpu"])):
                facts = hit.values | ({flag: "yes"} if flag else {}) | facts
    model = find_model(facts.get("gpu", "")) or find_model("sm_" + facts.get("target", ""))
    if model and "capability" not in facts:
        facts["capability"] = dotted(model.capability)
    return facts
