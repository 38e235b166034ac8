"""Which two packages a failure lies between: the caller, and the provider that lacks what the caller uses."""

import re
from dataclasses import field

from doctor.knowledge import modules, skews
from doctor.model.raised import Frame
from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Frozen, Struct
from doctor.remote.smoke.spelling import is_slip_for
from doctor.stack.requirements import Installed, Need
from doctor.tracebacks.missing_names import Lack, folder_of, telling_frames

# Frames that only pass a call or a look-up on.
_PASSES_ON = re.compile(
    r"_*(?:getattr|getattribute|get_module|import_module|call_impl|wrapped_call_impl|inner\w*|wrap\w*|decorat\w*"
    r"|new_func|new_forward|patched_import|handle_fromlist)_*"
)

# What people call the folders of their own programs.
_ANYONES = re.compile(
    r"src|libs?|apps?|core|utils?|tools|common|data|models?|modules|configs?|scripts|tests?|nets?|networks"
)

# The caller and the provider.
Pair = tuple[str, str]
MODELS_CODE = "the model's own code"
# Applications that run from a checkout, by its folder. A log's frames in them are not the person's own code.
APPLICATIONS = {
    r"/transformers_modules/": MODELS_CODE,
    r"(?i)/ComfyUI[^/]*/": "ComfyUI",
    r"/(?:stable-diffusion-webui|sd-webui)[^/]*/": "the web UI",
    r"/text-generation-webui[^/]*/": "text-generation-webui",
    r"/kohya_ss/": "kohya_ss",
    r"/LLaMA-Factory[^/]*/": "LLaMA-Factory",
}


class Owners(Struct):
    """What the environment's RECORDs say about one failure."""

    # By path under site-packages.
    files: dict[str, str] = field(default_factory=dict)
    # The package that holds the module, or else the nearest package above it.
    module: str | None = None
    # Whether that module's own file is listed, so that it is damage and no skew if it is not found.
    is_listed: bool = False
    # The packages that define the class or function, and are imported in the traceback's files or are in it.
    definers: list[str] = field(default_factory=list)
    # For each of those packages, the class's bases.
    bases: dict[str, list[str]] = field(default_factory=dict)
    # Whether a package's file in the traceback holds the missing name. If none does, it came from the person.
    is_mentioned: bool = False


class Blame(Frozen):
    lack: Lack
    # Empty for the person's own code, or where the log has no frames.
    caller: str
    # Empty where no package has the module, or a log does not show whose class it is.
    provider: str
    # The packages in the traceback.
    involved: tuple[str, ...]
    # A declared requirement between the two that is not met.
    unmet: Need | None = None
    # Only a check that another version passes can prove it.
    is_suspected: bool = False
    # Python lacks it, and `provider` is the package that was written for another Python.
    is_about_python: bool = False

    @property
    def is_missing(self) -> bool:
        return self.lack.kind == "module" and not self.provider


def blame(lack: Lack, owners: Owners | None = None, environment: Environment | None = None) -> Blame | None:
    """Without `owners` there is only the log, whose folder names stand in for packages."""
    frames = telling_frames(lack.raised)
    names = [_owner(frame, owners) for frame in frames]
    involved = tuple(dict.fromkeys(filter(None, names)))
    callers = [name for frame, name in zip(frames, names, strict=True) if not _only_passes_on(frame)]
    if lack.raised.message.startswith("Failed to import") and names[-1:] != [""]:
        # A lazy loader reports what its own package's module met.
        callers += names[-1:]
    caller = callers[-1] if callers else ""
    installed = Installed(environment) if environment else None
    if lack.kind == "import":
        pair = _of_an_import(lack, frames, names, installed)
    elif lack.kind in ("module", "name"):
        pair = _of_a_module(lack, callers, owners, installed)
    elif not caller or (lack.name and any(_passes(f.source, lack) for f in frames if f.is_own)):
        pair = None
    elif owners:
        pair = _of_a_class(lack, caller, owners)
    else:
        pair = _of_a_logged_class(lack, frames[-1], names[-1], callers)
    if pair is None and lack.kind in ("attribute", "argument") and (known := skews.break_of("", lack.name)):
        pair = caller, known.provider
    if pair is None and owners is None:
        pair = _by_name_alone(lack, caller)
    if pair is None or pair[0] == pair[1] != "":
        return None
    return Blame(lack, *pair, involved, _unmet(*pair, installed) if installed else None)


def _owner(frame: Frame, owners: Owners | None) -> str:
    if frame.in_site is None:
        checkouts = (name for folder, name in APPLICATIONS.items() if re.search(folder, frame.path))
        return "" if owners else next(checkouts, "")
    return owners.files.get(frame.in_site, "") if owners else folder_of(frame)


def _only_passes_on(frame: Frame) -> bool:
    return not frame.is_own and bool(_PASSES_ON.fullmatch(frame.function.rpartition(".")[2]))


def _holds(text: str, word: str) -> bool:
    return bool(re.search(rf"(?i)(?<![\w-]){re.escape(word).replace(chr(92) + '-', '[-_]')}(?![\w-])", text))


def _passes(source: str, lack: Lack) -> bool:
    """Whether the person's line has given that name. Calling a method of the same name gives nothing."""
    return _holds(re.sub(r"\.\w+\(", "(", source), lack.name)


def _of_a_module(
    lack: Lack, callers: list[str], owners: Owners | None, installed: Installed | None
) -> Pair | None:
    top, caller = lack.top, callers[-1] if callers else ""
    known, row = skews.break_of(lack.module, lack.name), modules.module_named(top)
    if owners is None:
        provider = "" if lack.kind == "module" and lack.module == top else top
    elif owners.is_listed and lack.kind == "module":
        return None
    else:
        # A package that is there and no longer brings the module, as setuptools and pkg_resources.
        dropped = row.package if row and installed and row.package in installed.packages else ""
        provider = owners.module or dropped
    if lack.kind == "name" and not provider:
        return None
    if caller == provider and lack.is_looked_up:
        caller = next((name for name in reversed(callers) if name != provider), "") or caller
    if known and provider:
        return caller, provider
    if provider and caller in APPLICATIONS.values() and not (row or "-packages" in lack.raised.message):
        # It may be one of the application's own modules.
        return None
    # The person's own typing error reads the same, and a bare message may be one too.
    is_of_the_stack = row is not None and row.uses_gpu and not (provider and lack.raised.frames)
    return (caller, provider) if caller or is_of_the_stack else None


def _by_name_alone(lack: Lack, caller: str) -> Pair | None:
    """From a log alone. A well-known package lacks it, and Python has not named a slip of the finger."""
    top, frames = lack.top, lack.raised.frames
    if lack.kind == "module" and lack.module == top:
        return caller, ""
    is_installed = lack.kind == "name" and "-packages" in lack.raised.message
    # Python names a part only once it has found the package.
    is_found = is_installed or (lack.kind == "module" and not caller and not _ANYONES.fullmatch(top))
    provider = top if modules.distribution_of(top) or is_found else skews.package_of_class(lack.holder)
    meant = re.search(r"Did you mean:? '(\w+)", lack.raised.message)
    is_slip = meant and not caller and is_slip_for(lack.name, meant[1])
    is_own = any(f"/{top}/" in frame.path for frame in frames if frame.is_own) and not is_installed
    is_unseen = frames and not telling_frames(lack.raised)
    # In one script, a name or a short path may be a typing error. A long path has been copied from somewhere.
    is_typed = not (lack.kind == "module" and lack.module.count(".") > 1)
    is_script = is_typed and frames and not caller and len({f.path for f in frames if f.is_own}) < 2
    # A name in the form of the package's own classes is a model that it does not have yet.
    is_script = is_script and not (lack.kind == "name" and skews.package_of_class(lack.name) == provider)
    is_open = is_slip or is_own or is_unseen or is_script or " missing " in lack.raised.message
    return (caller, provider) if provider and not is_open else None


def _of_a_class(lack: Lack, caller: str, owners: Owners) -> Pair | None:
    if lack.name and not owners.is_mentioned and " missing " not in lack.raised.message:
        return None
    # `super().__init__` is reported under its own class's name, so the caller's own class is the caller's own fault.
    others = [name for name in owners.definers if name != caller]
    return (caller, others[0]) if others and (lack.holder == "" or caller not in owners.definers) else None


def _of_a_logged_class(lack: Lack, last: Frame, raiser: str, callers: list[str]) -> Pair | None:
    """A log does not say whose class it is. It takes a second package in the traceback, or a call of fixed shape."""
    caller = callers[-1]
    if last.function.endswith("__getattr__") and raiser not in (caller, "torch"):
        return caller, raiser
    since_own = callers[len(callers) - callers[::-1].index("") :] if "" in callers else callers
    if outer := [name for name in since_own if name != caller]:
        return caller, outer[-1]
    forwards = "**" in last.source and "super(" not in last.source
    is_fixed = lack.kind == "argument" and lack.function in ("__init__", lack.holder or lack.function)
    return (caller, "") if is_fixed and not forwards and " missing " not in lack.raised.message else None


def _of_an_import(
    lack: Lack, frames: list[Frame], names: list[str], installed: Installed | None
) -> Pair | None:
    """The last module that was being imported is the caller. It names the provider, or has called into it."""
    at = max(n for n, frame in enumerate(frames) if frame.function == "<module>" and frame.in_site)
    caller, first_line = names[at], lack.raised.message.partition("\n")[0]
    if installed:
        for owner in dict.fromkeys([caller, *reversed(names)]):
            for need in installed.needs(owner):
                is_named = need.name in installed.packages and _holds(first_line, need.name)
                # Two packages that are released together, and installed together, cannot be of different ages.
                if is_named and not (need.is_pin and installed.meets(need)):
                    return owner, need.name
        # A package may check a requirement that its metadata leaves out.
        stated = re.search(r"(?:requires|needs) ([\w-]+) *[\d<>=]", first_line)
        if stated and (wanted := stated[1].lower().replace("_", "-")) in installed.packages:
            return caller, wanted
    called = [name for name in names[at + 1 :] if name not in ("", caller)]
    return (caller, called[-1]) if caller and called else None


def _unmet(caller: str, provider: str, installed: Installed) -> Need | None:
    between = [need for need in installed.needs(caller) if need.name == provider]
    between += [need for need in installed.needs(provider) if need.name == caller]
    return next((need for need in between if not installed.meets(need)), None)
