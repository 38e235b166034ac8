"""Plans each kind of step, with the function of its name: `kind(step_context, step) -> Change`."""

from importlib import import_module

from doctor.model.steps import ServiceSetting, Step, Tell
from doctor.repair.change import Change, NotApplicableError, StepContext

# Any other kind has a module of its own name. Each is imported only when it is needed.
_MODULES = {
    "hooks": ("set_variable", "unset_variable", "preload", "bridge", "xformers_switch", "mineru_pipeline"),
    "packages": ("install", "install_builds", "match_torch"),
    "tools": ("install_tool", "write_tool"),
    "toolkits": ("install_compiler", "install_libraries", "install_toolkit"),
}


def plan_step(step_context: StepContext, step: Step) -> Change:
    if isinstance(step, Tell):
        return Change([], notes=step.lines)
    if isinstance(step, ServiceSetting):
        raise NotApplicableError(
            f"Only a Compose service such as {step.service} has the setting {step.setting}."
        )
    kind = step.kind().replace("-", "_")
    module = next((name for name, kinds in _MODULES.items() if kind in kinds), kind)
    change: Change = getattr(import_module(f"{__name__}.{module}"), kind)(step_context, step)
    return change
