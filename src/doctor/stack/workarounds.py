"""Which errors MinerU can get round by doing without vLLM."""

from collections.abc import Collection
from dataclasses import replace

from doctor.knowledge import mineru
from doctor.knowledge.cuda import numbers
from doctor.model.findings import Finding
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.environment import Environment

MINERU_HOOK = "mineru-pipeline"
WITHOUT_ENGINE = "MinerU is set to run without vLLM"
# MinerU comes to these only through its engine.
ENGINE_PACKAGES = (
    "vllm", "sglang", "sgl-kernel", "triton", "pytorch-triton", "xformers", "flash-attn", "flashinfer-python",
)  # fmt: skip


def is_in_force(environment: Environment) -> bool:
    package = environment.package("mineru")
    if package and numbers(package.version) >= mineru.HAS_ENGINE_SETTING:
        return environment.variables.get(mineru.ENGINE_VARIABLE) == mineru.ENGINE_WITHOUT_VLLM
    return MINERU_HOOK in environment.applications.hooks


def as_started(environment: Environment, container: Container | None) -> Environment:
    """A command that keeps MinerU off vLLM does what the start-up hook does."""
    package = environment.package("mineru")
    if not (package and container) or container.state == "image":
        return environment
    if mineru.fallback(package.version, container.command) != (container.command, {}, []):
        return environment
    applications = replace(environment.applications, hooks=[*environment.applications.hooks, MINERU_HOOK])
    return replace(environment, applications=applications)


def _is_engines(finding: Finding) -> bool:
    """It is the vision-language model that comes to NVRTC."""
    return finding.subject in ENGINE_PACKAGES or "nvrtc" in finding.subject.lower()


def considered(environment: Environment, findings: list[Finding], ignored: Collection[str]) -> list[Finding]:
    """If every error is the engine's, each is offered the fallback, or is mitigated where that is in force."""
    package = environment.package("mineru")
    errors = [finding for finding in findings if finding.severity == "error" and finding.cause not in ignored]
    if not (package and environment.server) or not all(map(_is_engines, errors)):
        return findings
    if is_in_force(environment):
        why = f"{WITHOUT_ENGINE}, so this does not affect it"
        return [finding.mitigated(why) if finding in errors else finding for finding in findings]
    values = {
        "mineru_version": package.version,
        "mineru_notes": [mineru.cost(package.version), *mineru.left_to_callers(package.version)],
    }
    if numbers(package.version) >= mineru.HAS_ENGINE_SETTING:
        values["mineru_engine"] = mineru.ENGINE_WITHOUT_VLLM
    else:
        values["mineru_backend"] = "pipeline"
    return [finding.with_values(values) if finding in errors else finding for finding in findings]
