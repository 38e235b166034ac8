"""What the environment's Python has answered about a failure, and what follows where no package is the caller."""

import re
from dataclasses import replace
from typing import Literal

from doctor.knowledge import modules
from doctor.knowledge.skews import break_of
from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Frozen, Struct
from doctor.tracebacks.blame import APPLICATIONS, Blame, Owners
from doctor.tracebacks.missing_names import Lack, telling_frames


class Damage(Struct):
    package: str
    file: str
    # foreign: it was compiled for another Python.
    how: Literal["gone", "empty", "changed", "foreign"]


class Answers(Struct):
    # The file of the top module among the installed packages or in Python's own library.
    installed: str = ""
    is_standard: bool = False
    # The person's file or folder that Python takes for the top module.
    own: str = ""
    # A folder of the project in which the whole module lies, whether or not Python looks there.
    own_root: str = ""
    # Another interpreter that has the module, and that the person may have meant.
    other_python: str = ""
    damage: Damage | None = None
    # A package that was installed while the program ran.
    replaced: str = ""
    # The nearest file of requirements above the program's last own file, and its text.
    requirements_file: str = ""
    requirements: str = ""
    # The last commit to the code around that file.
    checkout_day: str = ""
    # Whether a new process finds what was missing. None where that could not be asked.
    is_there: bool | None = None
    # A name that is there, and differs from the missing one by a slip of the finger.
    meant: str = ""
    # The statement and the traceback of an import whose failure was caught, and whose name was then used.
    swallowed: str = ""


class Inquiry(Frozen):
    lack: Lack
    owners: Owners
    answers: Answers
    environment: Environment
    # What the traceback and the RECORDs alone say.
    blame: Blame | None

    @property
    def provider(self) -> str:
        return self.owners.module or next(iter(self.owners.definers), "")

    @property
    def raiser(self) -> str:
        """The package whose file raised it. Empty for the person's own code."""
        frames = telling_frames(self.lack.raised)
        return self.owners.files.get(frames[-1].in_site or "", "") if frames else ""

    @property
    def is_absent(self) -> bool:
        """Whether nothing holds the top module. An uninstall may have left an empty folder of its name."""
        is_bare = not (self.provider or self.answers.is_standard or self.answers.installed.endswith(".py"))
        is_own = self.answers.own.endswith(".py") or self.answers.own_root
        return self.lack.kind in ("module", "name") and is_bare and not is_own and not self.answers.is_there


def slip_in(inquiry: Inquiry) -> str:
    """The name that the person's own code has misspelt. A well-known name is no slip."""
    lack = inquiry.lack
    is_known = _is_known_removal(inquiry) or (inquiry.is_absent and modules.distribution_of(lack.module))
    return "" if is_known or (inquiry.blame and inquiry.blame.caller) else inquiry.answers.meant


def settled_blame(inquiry: Inquiry, is_published: bool) -> Blame | None:
    """The person's own code may ask for a name that no release ever had, so there a skew is only suspected."""
    lack, answers, blame = inquiry.lack, inquiry.answers, inquiry.blame
    if blame and blame.caller:
        return blame
    if slip_in(inquiry) or answers.is_there or answers.own.endswith(".py"):
        return None
    if inquiry.is_absent:
        whole = lack if lack.kind == "module" else lack._replace(kind="module", name="")
        return blame if blame and blame.provider else Blame(whole, "", "", ())
    is_a_name = lack.kind in ("module", "name", "attribute") or "unexpected keyword" in lack.raised.message
    if blame or not (is_a_name and inquiry.provider and answers.is_there is False):
        return blame
    own = [frame for frame in lack.raised.frames if frame.is_own]
    if not own or (inquiry.raiser not in ("", inquiry.provider) and lack.kind != "name"):
        return None
    is_published = is_published or any(re.search(folder, own[-1].path) for folder in APPLICATIONS)
    found = Blame(lack, "", inquiry.provider, ())
    return found if is_published or _is_known_removal(inquiry) else replace(found, is_suspected=True)


def _is_known_removal(inquiry: Inquiry) -> bool:
    from doctor.failures.files import known_failures

    lack = inquiry.lack
    said = f"{lack.raised.kind}: {lack.raised.message}"
    skews = (each for each in known_failures() if each.provider and each.provider == inquiry.provider)
    return bool(
        break_of(lack.module, lack.name)
        or re.search(r"\b(?:was|been) removed\b|\bdeprecated alias\b", said)
        or any(re.search(error, said) for skew in skews for error in skew.errors)
    )
