"""Carries a fix into a container that does not run.

The fix is made and verified in its double, a throw-away container with the same software. The engine can then
copy files into the real one, but cannot remove any. That is enough for tools and start-up hooks.
"""

from doctor.advice.recipes import all_recipes
from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import step_class
from doctor.places.docker import layer
from doctor.places.docker.handle import Handle
from doctor.transport.container import ContainerTransport
from doctor.transport.payload import script

_COPY_SECONDS = 3600


def only_adds(fix: str) -> bool:
    steps = (step for recipe in all_recipes() if recipe.id == fix for step in recipe.steps)
    return not any(step_class(step["kind"]).replaces_packages for step in steps)


class Delivery:
    def __init__(self, handle: Handle, double: ContainerTransport, environment: Environment) -> None:
        self._handle, self._double, self._environment = handle, double, environment
        self._hooks_before = self._hooks([])

    def deliver(self) -> None:
        state = self._environment.state_folder
        # The journal goes first, so that no hook is ever there without it.
        paths = [state[: state.rindex("/.doctor")] + "/.doctor", *self._hooks(self._hooks_before)]
        try:
            layer.copy(self._handle.client, self._double.name, self._handle.facts.id, paths, _COPY_SECONDS)
        except DoctorError as error:
            name = self._handle.facts.name
            raise DoctorError(f"The change could not be copied into {name}. {error}") from error

    def _hooks(self, earlier: list[str]) -> list[str]:
        command = [*self._double.python(), *script("list_hooks"), self._environment.site, *earlier]
        completed = self._double.as_root().run(command)
        if completed.status:
            raise DoctorError(self._double.explain_failure(completed))
        return list(filter(None, completed.output.decode().split("\n")))
