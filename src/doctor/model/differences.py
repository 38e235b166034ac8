"""How two environments and their machines differ."""

from doctor.model.structs import Frozen


class Difference(Frozen):
    # driver, gpu, system, python, package, library, variable or fix.
    kind: str
    name: str
    # None where that side lacks it.
    a: str | None
    b: str | None
    # Why it can matter; empty where it is unlikely to.
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.a or '(none)'} -> {self.b or '(none)'}"


class Comparison(Frozen):
    a: str
    b: str
    # Those that can matter come first.
    differences: list[Difference]
    # Where `a` is how it was when a command worked: that command.
    worked: str = ""


class LastWorked(Frozen):
    when: str
    differences: int
    first: str
    command: str
    # What it was that worked.
    what: str = "It"

    def __str__(self) -> str:
        if not self.differences:
            return f"{self.what} worked on {self.when}, and doctor sees no change since."
        more = f", and {self.differences - 1} more" if self.differences > 1 else ""
        return f"{self.what} worked on {self.when}. Changed since: {self.first}{more}. See: {self.command}"
