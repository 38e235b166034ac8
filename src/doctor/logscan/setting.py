"""Where a log was written, by the patterns in knowledge/log_settings.toml.

These are read in the log's own text, since the punctuation that messages do without is what tells a prompt.
"""

from functools import cache
from typing import Any

import re2

from doctor.knowledge import table
from doctor.model.text import printable

_PACKAGES = r"(?:site|dist)-packages[/\\]+"
_COMMAND = r"(?m:(?:^|[$#>%] ?|/bin/| -[cm] |\bRUN ))"
_SETTINGS, _PROGRAMS = table("log_settings")["setting"], table("log_settings")["program"]
_FOLLOWING = (
    "maker",
    "amd_maker",
    "intel_maker",
    "apple_maker",
    "in_container",
    "windows_host",
    "uses_torch",
)
FACT_NAMES = (*_SETTINGS, *_PROGRAMS, *_FOLLOWING)
_USERS_OF_TORCH = ("uses_comfyui", "uses_webui", "uses_transformers", "uses_diffusers")
_CONTAINERS = ("docker", "podman", "image_build", "kubernetes", "apptainer", "container")
NAMES = {
    "amd_maker": "AMD GPU",
    "intel_maker": "Intel GPU",
    "apple_maker": "Mac",
    "windows": "Windows",
    "embedded_python": "embedded Python",
    "wsl": "WSL",
    "docker_desktop": "Docker Desktop",
    "image_build": "image build",
    "docker": "Docker",
    "podman": "Podman",
    "kubernetes": "Kubernetes",
    "apptainer": "Apptainer",
    "slurm": "Slurm",
    "conda": "conda",
    "uv": "uv",
    "jetson": "Jetson",
    "aarch64": "aarch64",
}


def setting_in(text: str, failing: str) -> dict[str, str]:
    """`failing` holds the lines and frames of the log's errors. A mere mention elsewhere names no program."""
    anywhere = _SETTINGS | {name: program["output"] for name, program in _PROGRAMS.items()}
    named = {name: program["name"] for name, program in _PROGRAMS.items()}
    return _found(anywhere, text.encode(errors="replace")) | _found(named, failing.encode(errors="replace"))


def _found(patterns: dict[str, list[str]], text: bytes) -> dict[str, str]:
    matches = ((name, _compiled(*alternatives).search(text)) for name, alternatives in patterns.items())
    return {name: printable(m[1].decode()) if m.groups() else "yes" for name, m in matches if m}


@cache
def _compiled(*alternatives: str) -> Any:
    pattern = "|".join(alternatives).replace("{COMMAND}", _COMMAND).replace("{PACKAGES}", _PACKAGES)
    return re2.compile(pattern.encode())


def settled(facts: dict[str, str]) -> dict[str, str]:
    """With what follows from several facts, such as that a Linux traceback at a Windows prompt is a container's."""
    facts = dict(facts)
    in_container = not facts.keys().isdisjoint(_CONTAINERS)
    if in_container and not facts.keys().isdisjoint(("windows", "windows_prompt")):
        facts["docker_desktop"] = "yes"
        facts.pop("windows", None)
    elif "windows_prompt" in facts and "linux_paths" not in facts:
        facts["windows"] = "yes"
    if "wsl" in facts and "windows" in facts and "linux_paths" in facts:
        del facts["windows"]
    if maker := _other_maker(facts):
        facts |= {"maker": maker, f"{maker.lower()}_maker": "yes"}
    follows = {
        "in_container": in_container,
        "windows_host": not facts.keys().isdisjoint(("windows", "wsl", "docker_desktop")),
        "aarch64": "jetson" in facts,
        "uses_vllm": "vllm" in facts,
        "uses_ollama": "ollama" in facts,
        "uses_torch": not facts.keys().isdisjoint(_USERS_OF_TORCH),
        "macos": maker == "Apple",
    }
    return facts | {name: "yes" for name, is_so in follows.items() if is_so}


def _other_maker(facts: dict[str, str]) -> str | None:
    """Only where nothing shows an NVIDIA GPU: many machines have built-in graphics beside one."""
    if not facts.keys().isdisjoint(("gpu", "driver", "loaded_driver", "ollama_on_cuda", "jetson")):
        return None
    shown = {"amd_device": "AMD", "intel_device": "Intel", "apple_device": "Apple", "macos": "Apple"}
    return facts.get("maker") or next((maker for name, maker in shown.items() if name in facts), None)
