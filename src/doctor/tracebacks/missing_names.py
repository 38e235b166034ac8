"""What an exception says is missing: a module, a name, an attribute or an argument."""

import re
from typing import Literal, NamedTuple

from doctor.knowledge import modules
from doctor.model.raised import Frame, Raised

Kind = Literal["module", "name", "attribute", "argument", "import", "unnamed"]

_Q = r"['\"`]?"
_CALLEE = r"(?:(?P<holder>\w+)\.)?(?P<function>\w+)\(\) "
_MESSAGES: tuple[tuple[Kind, str], ...] = (
    ("module", rf"No module named {_Q}(?P<module>\w[\w.]*)(?![\w.])"),
    ("name", rf"cannot import name {_Q}(?P<name>\w+){_Q} from (?!partially){_Q}(?P<module>\w[\w.]*)"),
    (
        "name",
        rf"(?i:(?<!initialized )module) {_Q}(?P<module>\w[\w.]*){_Q} has no attribute {_Q}(?P<name>\w+)",
    ),
    ("attribute", rf"{_Q}(?P<holder>\w+){_Q} (?:object )?has no attribute {_Q}(?P<name>\w+)"),
    ("argument", rf"{_CALLEE}got (?:an unexpected keyword|multiple values for) argument {_Q}(?P<name>\w+)"),
    ("argument", rf"{_CALLEE}missing \d+ required [\w-]+ arguments?: {_Q}(?P<name>\w+)"),
    ("argument", rf"{_CALLEE}takes [\w ]+ positional arguments? but"),
)
_THEIR_EXCEPTIONS = re.compile("(?:Import|ModuleNotFound|Attribute|Type|Runtime)?Error")
# Values that people pass around. A package that misses an attribute on one was given the wrong kind of value.
_DATA = re.compile(
    r"[a-z_\d]+|NoneType|Tensor|Parameter|Size|DataFrame|Series|Image|\w*Path|Namespace|OrderedDict|\w*Dataset\w*"
    r"|BatchEncoding|BatchFeature|DataParallel|DistributedDataParallel"
)
# Parts of Python or of a package that a system or a build may lack. Nothing installs them, and records explain them.
_NO_PACKAGE = "fcntl|pwd|grp|termios|resource|_bz2|_lzma|_sqlite3|_ctypes|_ssl|_turbomind"
# An import that fails like this has met the machine or a setting, not another package.
_SURROUNDINGS = re.compile(
    r"OSError|Permission|NotFound|Memory|Timeout|Connection|KeyError|Unicode|Syntax|HTTP|URL|Recursion|Decode"
)
_OF_THE_MACHINE = re.compile(
    r"(?i)shared object|DLL load|undefined symbol|GLIBC|\bcuda|driver|\bgpu|device|environment variable|circular import"
)
_STATED = r"(?:pip3? install|metadata was found for|optional dependency|[Pp]lease install) ['\"`]?(\w[\w.-]*+)(?!\[)"
_ABSENT = r"(?i)^(?!.*(?:upgrade|newer|latest|found \S+==|installed version))"


class Lack(NamedTuple):
    kind: Kind
    raised: Raised
    module: str = ""
    # The class, and the function or method that was called.
    holder: str = ""
    function: str = ""
    name: str = ""
    # How it is known, where the traceback does not show that.
    why: str = ""

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_looked_up(self) -> bool:
        """Whether the line that failed was only given the name, as text."""
        return any("getattr(" in frame.source for frame in self.raised.frames[-1:])

    @property
    def what(self) -> str:
        """For a sentence, and to tell whether two failures are the same."""
        if self.kind == "argument":
            callee = ".".join(filter(None, [self.holder, self.function]))
            return f"{callee}({self.name}=...)" if self.name else f"{callee}() with those arguments"
        return ".".join(filter(None, [self.module or self.holder, self.name])) or self.raised.kind


def lack_in(chain: list[Raised]) -> Lack | None:
    """Where no exception names what is missing, `import` is any other failure of a package's import."""
    for raised in chain:
        if _THEIR_EXCEPTIONS.fullmatch(raised.kind) and (lack := _named(raised)):
            if lack.kind == "module":
                return None if re.fullmatch(_NO_PACKAGE, lack.module) else _first_choice(lack, chain)
            return None if lack.kind == "attribute" and _DATA.fullmatch(lack.holder) else lack
    if stated := next(filter(None, map(_stated, chain)), None):
        return stated
    # A package's file does not parse in a Python that is too old, or when it is damaged.
    is_unparsed = chain and chain[0].kind == "SyntaxError" and any(f.in_site for f in chain[0].frames[-1:])
    if is_of_the_surroundings(chain) and not is_unparsed:
        return None
    return next((Lack("import", raised) for raised in chain if importing(raised)), None)


def _first_choice(lack: Lack, chain: list[Raised]) -> Lack:
    """An import that stands in for a failed one may be of a module that no known package holds."""
    tried = (each for each in map(_named, chain) if each and each.kind == "module")
    known = (each for each in (lack, *tried) if modules.distribution_of(each.module))
    return next(known, lack) if lack.raised.link == "during" else lack


def is_of_the_surroundings(chain: list[Raised]) -> bool:
    """Whether it has met the machine, a setting or its input, and not another package."""
    return any(
        _SURROUNDINGS.search(raised.kind.replace("ModuleNotFound", ""))
        or _OF_THE_MACHINE.search(raised.message.partition("\n")[0])
        for raised in chain
    )


def emptied_name(raised: Raised) -> tuple[str, str] | None:
    """Where a name may be what a caught import has left behind: a pattern for its use, and the text to find it in."""
    if not raised.frames:
        return None
    if raised.kind == "NameError":
        return "name 'NAME' is not", raised.message
    if attribute := re.match(r"'NoneType' object has no attribute '(\w+)", raised.message):
        return rf"(?<![\w.])NAME\.{attribute[1]}\b", raised.frames[-1].source
    is_called = raised.message.startswith("'NoneType' object is not callable")
    return (r"(?<![\w.])NAME\(", raised.frames[-1].source) if is_called else None


def importing(raised: Raised) -> list[str]:
    """The packages' modules that were being imported, with none of the person's code below them; outermost first."""
    names: list[str] = []
    for outer, frame in zip([None, *raised.frames], raised.frames, strict=False):
        # A module that is run as a program does its work at the top level too.
        is_program = frame.path.endswith("/__main__.py") or (outer and outer.function == "_run_code")
        if frame.is_own:
            names = []
        elif frame.function == "<module>" and not is_program and re.fullmatch(r"[\w.]+", module_of(frame)):
            names.append(module_of(frame))
    return names


def telling_frames(raised: Raised) -> list[Frame]:
    """Those of the person's code and of packages, without Python's own."""
    return [frame for frame in raised.frames if frame.is_own or frame.in_site]


def folder_of(frame: Frame) -> str:
    """The top module under site-packages that holds it. Empty for the person's code."""
    return module_of(frame).partition(".")[0]


def raising_folder(raised: Raised) -> str:
    return next(map(folder_of, reversed(telling_frames(raised))), "")


def module_of(frame: Frame) -> str:
    return (frame.in_site or "").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _stated(raised: Raised) -> Lack | None:
    """A package that the message says is not installed, where the table knows its module."""
    said = raised.said
    if re.search(_ABSENT, said):
        for name in re.findall(_STATED, said):
            if module := modules.module_in(name.rstrip(".")):
                return Lack("module", raised, module, why="the message names the package")
    return None


def _named(raised: Raised) -> Lack | None:
    first, _, rest = raised.message.partition("\n")
    # A wrapper gives the message on its next line, and a long one may be wrapped.
    for text in (first, " ".join([first, *rest.split()])):
        for kind, pattern in _MESSAGES:
            if found := re.search(pattern, text):
                values = {key: value.rstrip(".") for key, value in found.groupdict().items() if value}
                # Python before 3.10 does not name the class, and the line that has failed does.
                made = re.findall(r"\b([A-Z]\w*)\(", raised.frames[-1].source) if raised.frames else []
                if values.get("function") == "__init__" and len(made) == 1:
                    values.setdefault("holder", made[0])
                return Lack(kind, raised, **values)
    # A decorator that binds the arguments itself names no function. The line that has called the decorator does.
    unbound = re.match(rf"got an unexpected keyword argument {_Q}(\w+)", first)
    callers = telling_frames(raised)[-2:-1]
    if unbound and callers and (call := re.search(r"(\w+)\(", callers[0].source)):
        return Lack("argument", raised, function=call[1], name=unbound[1])
    return None
