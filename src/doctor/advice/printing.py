"""Turns the steps of a recipe into instructions, for a person who has only a log, or who keeps a Dockerfile."""

from collections.abc import Iterator
from dataclasses import replace

from doctor.advice.shell import Shell, export, pip, say
from doctor.knowledge.libraries import debian_package, install_commands
from doctor.knowledge.torch_builds import Build, companions_of
from doctor.model import steps
from doctor.model.findings import Offer
from doctor.model.instructions import Instruction
from doctor.model.snapshot.environment import Environment
from doctor.model.text import command_line
from doctor.stack.context import CheckContext, arch_list_for
from doctor.stack.fix_values import hardware_of
from doctor.stack.torch_choice import among, choices

_TORCH_INDEX = "https://download.pytorch.org/whl"


def with_commands(offer: Offer, shell: Shell, context: CheckContext, environment: Environment) -> Offer:
    found = [each for step in offer.steps for each in instructions_for(step, shell, context, environment)]
    # A fix without steps has its commands already.
    return replace(offer, instructions=shell.lines(found), by_hand=found) if offer.steps else offer


def commands(step: steps.Step, shell: Shell, context: CheckContext, environment: Environment) -> list[str]:
    return shell.lines(instructions_for(step, shell, context, environment))


def instructions_for(
    step: steps.Step, shell: Shell, context: CheckContext, environment: Environment
) -> Iterator[Instruction]:
    match step:
        case steps.Tell():
            yield from map(say, step.lines)
        case steps.Search() if step.candidates:
            yield pip("install", step.candidates[0])
        case steps.InstallProject():
            yield Instruction("run", shell.quoted(["doctor", "install", *step.files]))
        case steps.Rebuild():
            yield export("TORCH_CUDA_ARCH_LIST", arch_list_for(context.gpus))
            again = ("--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir")
            yield pip("install", *again, step.source)
        case steps.InstallTool():
            yield unpack(shell, step.name, step.requirements)
        case steps.WriteTool():
            folder = shell.tool_path(step.name)
            write = f'{command_line(["echo", step.line])} > "{folder}/{step.file}"'
            yield Instruction("linux", f'mkdir -p "{folder}" && {write}')
        case steps.SetVariable():
            value = shell.tool_path(step.tool_path) if step.tool_path else shell.literal(step.value or "")
            yield export(step.name, value)
        case steps.UnsetVariable():
            yield Instruction("run", shell.setting(step.name, ""))
        case steps.Install():
            yield from _install(step, environment)
        case steps.ReplaceTorch():
            found = choices(environment, hardware_of(context, environment), wanted=step.versions)
            yield from (install_torch(choice.build) for choice in among(step.among, found)[:1])
        case steps.MatchTorch():
            yield _match_torch(step.package, environment)
        case steps.InstallToolkit() if shell.is_powershell:
            yield say(f"Install CUDA {step.release} from https://developer.nvidia.com/cuda-toolkit-archive")
        case steps.InstallToolkit():
            yield install_toolkit(step.release)
            yield Instruction("linux", f'ln -s /usr/local/cuda-{step.release} "$HOME/cuda-{step.release}"')
        case steps.InstallCompiler():
            prefix = shell.tool_path(step.name)
            yield Instruction("linux", f'conda create --prefix "{prefix}" -c conda-forge gcc gxx')
        case steps.InstallLibraries() if "debian" in context.machine.platform.families:
            yield Instruction("packages", " ".join(dict.fromkeys(map(debian_package, step.libraries))))
        case steps.InstallLibraries():
            yield from map(say, install_commands(step.libraries, context.machine.platform.families))
        case steps.Preload():
            yield from _preload(step, shell, environment)
        case steps.XformersSwitch():
            switch = "import xformers.ops.fmha; xformers.ops.fmha._set_use_fa3(False)"
            yield Instruction("write", switch, "first, in every process")
        case steps.MineruPipeline():
            yield Instruction("run", "mineru -b pipeline ...", "in the API, the form field backend=pipeline")
        case steps.ServiceSetting():
            setting = f"{step.setting} {step.value}".strip()
            yield say(f"In the Compose file, give the service {step.service}: {setting}")


def unpack(shell: Shell, tool: str, requirements: list[str]) -> Instruction:
    target = shell.tool_path(tool)
    return Instruction("pip", f'install --no-deps --target "{target}" {command_line(requirements)}')


def install_torch(build: Build) -> Instruction:
    pins = [f"{name}=={version}" for name, version in build.companions if name != "xformers"]
    index = [] if build.on_pypi else ["--index-url", f"{_TORCH_INDEX}/{build.channel}"]
    return pip("install", "--force-reinstall", f"torch=={build.version}", *pins, *index)


def install_toolkit(release: str) -> Instruction:
    return Instruction("packages", f"cuda-toolkit-{release.replace('.', '-')}", "from NVIDIA's repository")


def _install(step: steps.Install, environment: Environment) -> Iterator[Instruction]:
    if step.remove:
        yield pip("uninstall", "-y", *step.remove)
    if step.requirements:
        yield pip("install", *step.requirements)
    if step.reinstall:
        again = [
            f"{name}=={p.version}" if (p := environment.package(name)) else name for name in step.reinstall
        ]
        yield pip("install", "--force-reinstall", "--no-deps", *again)


def _match_torch(package: str, environment: Environment) -> Instruction:
    torch, _, build = (environment.torch.version if environment.torch else "").partition("+")
    if version := companions_of(torch).get(package):
        index = ["--index-url", f"{_TORCH_INDEX}/{build}"] if build else []
        return pip("install", "--force-reinstall", "--no-deps", f"{package}=={version}", *index)
    return pip("install", "--upgrade", package, f"torch=={torch}")


def _preload(step: steps.Preload, shell: Shell, environment: Environment) -> Iterator[Instruction]:
    folders = dict.fromkeys(environment.in_site(path).rpartition("/")[0] for path in step.libraries)
    if not shell.is_powershell:
        yield export("LD_LIBRARY_PATH", f"{shell.literal(':'.join(folders))}:$LD_LIBRARY_PATH")
        return
    for folder in folders:
        yield Instruction("write", f"import os; os.add_dll_directory({folder!r})", "first, in the program")
    yield export("PATH", f"{shell.literal(';'.join(folders))};$env:PATH")
