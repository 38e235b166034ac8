"""Something that is safe to repeat in an environment, and that shows a fault or shows that it is gone."""

from dataclasses import field
from typing import Literal

from doctor.model.structs import Frozen


class Question(Frozen):
    """What a failure lacked, as something that an interpreter can be asked."""

    # Does the module import; has it the name; has the class the attribute; does the call take that keyword,
    # do without that argument, or take that many positional ones?
    kind: Literal["module", "name", "attribute", "keyword", "optional", "positional"]
    # How a message calls it.
    subject: str
    module: str = ""
    name: str = ""
    # The package that defines the class or the function. The class comes first, and then its bases.
    provider: str = ""
    classes: list[str] = field(default_factory=list)
    function: str = ""
    # The package, module and function that use the name. Another release of that package may do without it.
    caller: str = ""
    caller_module: str = ""
    caller_function: str = ""


class Check(Frozen):
    """One process: a module of remote/smoke, or the line that --smoke-command gives. With neither, it is skipped."""

    stage: str = "check"
    seconds: int = 300
    module: str = ""
    # What the module is to import or run.
    subject: str = ""
    command: str = ""
    why_skipped: str = ""
    # Nothing needs its subject in order to start, so a failure is reported and fails no stage.
    is_optional: bool = False
    # The one fault that it has shown. A second fault may still fail the check once this one is gone.
    question: Question | None = None
    # What a message calls it, where its subject is not for people to read.
    title: str = ""

    @classmethod
    def asking(cls, question: Question) -> "Check":
        return cls(module="question", question=question)

    @classmethod
    def of_the_person(cls, command: str) -> "Check":
        return cls("application", 1800, command=command)

    @property
    def is_question(self) -> bool:
        return self.module == "question"

    def __str__(self) -> str:
        if self.question and self.is_question:
            return f"the look-up of {self.question.subject}"
        if self.title:
            return self.title
        shown = self.command or (self.subject if self.module == "statement" else "")
        return f"`{shown}`" if shown else f"the smoke stage `{self.stage}`"


class Guard(Frozen):
    """What works now outside the environment's packages, and must still work after a fix."""

    check: Check
    # Who requires what.
    requirements: list[tuple[str, str]]
