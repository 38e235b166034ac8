"""Start-up hooks: one-line .pth files, which Python runs whoever starts it (a shell, systemd, `docker exec`)."""

import ast
import inspect
import posixpath
import re
from collections.abc import Mapping
from types import ModuleType

from doctor.knowledge import mineru
from doctor.knowledge.cuda import numbers
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import Bridge, MineruPipeline, Preload, SetVariable, UnsetVariable, XformersSwitch
from doctor.model.text import listed
from doctor.remote.hooks import bridge as bridge_hook
from doctor.remote.hooks import guard, variable, xformers
from doctor.remote.hooks import mineru as mineru_hook
from doctor.remote.hooks import preload as preload_hook
from doctor.repair.change import Change, NotApplicableError, StepContext
from doctor.stack.attention import XFORMERS_HOOK
from doctor.stack.workarounds import MINERU_HOOK


def set_variable(step_context: StepContext, step: SetVariable) -> Change:
    environment, name = step_context.environment, step.name
    seen = (environment.variables.get(name), environment.replaced_variables.get(name))
    tool = step.tool_path and step_context.tool_folder(step.tool_path)
    arguments = {
        "variable_name": name,
        "replaced": list(dict.fromkeys(["", *filter(None, seen)])),
        "value": step.value,
        "path": tool and _from_site(environment, tool),
    }
    return _hook(environment, name, step.package, f"Set {name}={tool or step.value}", variable, arguments)


def unset_variable(step_context: StepContext, step: UnsetVariable) -> Change:
    description = f"Unset {step.name} when it is {step.value}"
    arguments = {"variable_name": step.name, "replaced": [step.value]}
    return _hook(step_context.environment, f"no-{step.name}", step.package, description, variable, arguments)


def preload(step_context: StepContext, step: Preload) -> Change:
    """The loader reads LD_LIBRARY_PATH before any hook could change it, but never looks for what is loaded already."""
    environment = step_context.environment
    paths = [_from_site(environment, environment.in_site(path)) for path in step.libraries]
    names = [posixpath.basename(path) for path in step.libraries]
    description = f"Load the environment's own {listed(names)} before {step.module}"
    name, arguments = f"preload-{step.module}-{names[0]}", {"module": step.module, "libraries": paths}
    return _hook(environment, name, step.package, description, preload_hook, arguments)


def bridge(step_context: StepContext, step: Bridge) -> Change:
    """Makes an old module's name an alias of the new one."""
    description, arguments = f"Provide {step.module}", {"module": step.module, "names": step.names}
    return _hook(step_context.environment, step.module, step.package, description, bridge_hook, arguments)


def xformers_switch(step_context: StepContext, step: XformersSwitch) -> Change:
    """No variable turns xformers' FlashAttention 3 off."""
    description = "Call xformers' _set_use_fa3(False) when it is imported"
    return _hook(step_context.environment, XFORMERS_HOOK, "xformers", description, xformers, {})


def mineru_pipeline(step_context: StepContext, step: MineruPipeline) -> Change:
    description = "Start mineru with --backend pipeline, and mineru-gradio and mineru-api without vLLM"
    picks_engine = numbers(step.version) >= mineru.PICKS_ENGINE_ITSELF
    arguments = {"programs": mineru.PROGRAMS, "picks_engine": picks_engine}
    return _hook(step_context.environment, MINERU_HOOK, "mineru", description, mineru_hook, arguments)


def _hook(
    environment: Environment,
    name: str,
    package_name: str,
    description: str,
    action: ModuleType,
    arguments: Mapping[str, object],
) -> Change:
    """A hook that calls `run(site, **arguments)` of a module in remote/hooks while the package keeps its version."""
    package = environment.package(package_name)
    if package is None:
        raise NotApplicableError(f"{package_name} is not installed in {environment.name}.")
    # Hooks run in the order of their names, and this one should come before any that imports a GPU library.
    file = f"00-doctor-{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.pth"
    record = _from_site(environment, posixpath.join(package.location, package.record))
    program = ast.parse(inspect.getsource(guard))
    program.body += [node for node in ast.parse(inspect.getsource(action)).body[1:] if not _is_future(node)]
    source = f"{ast.unparse(program)}\nstart(run, *{(file, name, record, arguments)!r})"
    content = f"# Written by doctor. `doctor undo` removes it.\nimport os; exec({source!a}, {{}})\n"
    path = f"{environment.site}/{file}"
    notes = [f"Restart process {environment.process} for it to take effect."] if environment.process else []
    line = f"{description}, through {path}, while {package.name} stays at {package.version}"
    return Change([line], lambda agent: {path: agent.stage_file(content.encode("ascii"))}, notes)


def _from_site(environment: Environment, path: str) -> str:
    """Relative to the site folder for a path inside the environment, so that a copy of it uses its own."""
    root = environment.state_folder.rpartition("/.doctor")[0]
    # The leading slash keeps a path with a drive from being taken as relative.
    return posixpath.relpath(f"/{path}", f"/{environment.site}") if path.startswith(f"{root}/") else path


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"
