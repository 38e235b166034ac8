"""How to reach a machine again."""

from doctor.model.structs import Frozen

# The kinds of machine that have GPUs of their own, and so make up a fleet, and what a report calls each.
HOST_KINDS = {"host": "host", "job": "node", "pod": "pod"}
# The flags that lead to such a machine.
_HOST_STEPS = ("ssh", "slurm", "job", "node", "pod")


class Address(Frozen):
    """A path of (kind, name) pairs from the outside in. Each kind is also a flag. Empty: doctor's own machine."""

    path: tuple[tuple[str, str], ...] = ()

    def name(self, kind: str) -> str | None:
        return dict(self.path).get(kind)

    def inside(self, kind: str, name: str) -> "Address":
        """One step further in; or, where the path has that kind already, with another name for it."""
        return Address(tuple((dict(self.path) | {kind: name}).items()))

    @property
    def ssh(self) -> str | None:
        return self.name("ssh")

    @property
    def host(self) -> tuple[tuple[str, str], ...]:
        """The steps to its host. Empty where that is doctor's own machine."""
        return tuple(step for step in self.path if step[0] in _HOST_STEPS)

    @property
    def arguments(self) -> list[str]:
        words = []
        for kind, name in self.path:
            words += [f"--{kind}={name}"] if name.startswith("-") else [f"--{kind}", name]
        return words

    def to_json(self) -> dict[str, str]:
        return dict(self.path)

    @classmethod
    def from_json(cls, names: dict[str, str | None]) -> "Address":
        """A snapshot of format 1 may hold null for the kinds that are not on its path."""
        return cls(tuple((kind, name) for kind, name in names.items() if name is not None))
