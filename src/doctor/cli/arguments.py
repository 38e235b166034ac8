"""The flags, and which command they are for."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import pairwise, takewhile
from typing import NoReturn

from doctor import __version__
from doctor.api.flags import place_flags
from doctor.model.errors import UsageError
from doctor.model.text import did_you_mean

# Each is a module of this package, with `run(options)` and perhaps `add_arguments(parser)`.
COMMANDS = {
    "install": "install a project or packages, with builds that suit this GPU",
    "run": "run a command; if it fails, say why, and with --fix repair it",
    "explain": "name the cause in a log",
    "diff": "show what differs between two places, or since it last worked",
    "smoke": "run the smoke inference alone",
    "undo": "undo the last run of fixes, or a named one",
    "history": "list the runs that can be undone",
    "snapshot": "save the facts, to be diagnosed elsewhere",
    "causes": "list the causes, or show one's page",
    "mcp": "serve a coding agent, on standard input and output",
    "skill": "print the file that teaches a coding agent this command",
    "completion": "print the script for a shell's Tab key",
}
_ARGUMENTS = {
    "run": "-- COMMAND...", "explain": "LOG...", "install": "FOLDER | SPEC... | -r FILE", "diff": "[A [B]]",
    "undo": "[RUN]", "history": "[RUN]", "causes": "[ID]", "completion": "SHELL",
}  # fmt: skip
_OF_A_JUDGEMENT = "--gpu --driver --strict --model --ignore --smoke-command --python-version --as-of"
# A command's help leaves out the shared flags that it refuses or has no use for.
_NOT_FOR = {
    "run": "--program --project --hosts-file --pods --fanout --python-version --as-of",
    "explain": "--as-of",
    "install": "--program --project --hosts-file --pods --fanout --model",
    "diff": "--strict --model --ignore --smoke-command --python-version --as-of --fanout --progress",
    "smoke": "--from --program --project --python-version --as-of",
    "undo": f"--from --program --markdown --plain {_OF_A_JUDGEMENT}",
    "history": f"--from --program --markdown --plain {_OF_A_JUDGEMENT}",
    "snapshot": "--driver --strict --model --ignore --smoke-command --as-of --markdown --plain",
}
# These look at no machine, and list only these of the shared flags.
_ONLY_FOR = {"causes": "--json --markdown", "mcp": "", "skill": "--json", "completion": "--json"}
_FORMS = {"plain": "text, not the app", "json": "JSON", "markdown": "for a bug tracker, redacted"}
# With the usage line, this fits a screen of 80 by 24.
_JOBS = """Finds out why a GPU machine will not run a model, repairs it, and proves it.

Fix this environment:
  doctor                             look at this machine and its environments
  doctor --fix                       repair, scan again, and run a smoke test
  doctor undo                        undo the repair
Make this repository run:
  doctor install .                   install it with builds that suit this GPU
  doctor run --fix -- python app.py  run it, repair what breaks, and run again
Explain this log:
  doctor explain server.log          find the line that matters, and the fix
More:
  doctor diff                        what has changed since it last worked?
  doctor --model Qwen/Qwen3-8B       will this model fit, and with which flags?
  doctor --project . --gpu gb10      will this project run on a DGX Spark?
  doctor --image app:2 --gpu gb10    will this image run on it?
  doctor --ssh 'gpu[01-64]'          which of these hosts have errors?
  doctor --slurm gpu --python .venv  will this run on that partition's GPUs?
  doctor --pods app=api              why do these pods fail?

exit codes: 0 no error, 1 an error remains, 2 bad usage or input, 3 no verdict
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Flags may stand before or after the command's name."""
    own = list(takewhile("--".__ne__, arguments))
    arguments, program = (own, arguments[len(own) + 1 :]) if "run" in own else (arguments, [])
    for flag_word, value in pairwise(arguments):
        if flag_word == "--ssh" and value.startswith("-") and not value.startswith("--"):
            raise UsageError(f"{value!r} is not a host: a name cannot start with `-`.")
    finder = Parser(prog="doctor", add_help=False, allow_abbrev=False)
    _add_shared(finder)
    _add_fixing(finder)
    words = [word for word in finder.parse_known_args(arguments)[1] if not word.startswith("-")]
    command = next((word for word in words if word in COMMANDS), None)
    parser = parser_for(command)
    read = parser.parse_known_intermixed_args if command else parser.parse_known_args
    options, unknown = read(arguments)
    options.words = list(program)
    options.gpu = ",".join(options.gpu) if options.gpu else None
    if unknown and command == "run" and not unknown[0].startswith("-"):
        raise UsageError(f"Put `--` before the command: `doctor run -- {unknown[0]} ...`.")
    if unknown:
        flag = unknown[0].startswith("-")
        choices = [name for action in parser._actions for name in action.option_strings] if flag else COMMANDS
        kind = "flag" if flag else "argument" if command else "command"
        hint = did_you_mean(unknown[0], choices)
        raise UsageError(f"Unknown {kind} {unknown[0]!r}. {hint}See `{parser.prog} --help`.")
    for flag_name in ("yes", "dry_run", "only", "include_busy"):
        is_alone = command in (None, "explain", "run") and getattr(options, flag_name) and not options.fix
        if is_alone and (command, flag_name) != ("run", "dry_run"):
            raise UsageError(f"--{flag_name.replace('_', '-')} goes with --fix.")
    if options.as_of and command != "install":
        raise UsageError("--as-of goes with `doctor install`.")
    options.named_places = {flag.kind: getattr(options, f"place_{flag.kind}") for flag in place_flags()}
    for place in place_flags():
        if place.needs and options.named_places[place.kind] and not options.named_places[place.needs]:
            raise UsageError(f"--{place.kind} goes with --{place.needs}.")
    return options


def parser_for(command: str | None) -> Parser:
    module = import_module(f"doctor.cli.{command or 'examine'}")
    commands = "commands:\n" + "".join(f"  {name:10} {text}\n" for name, text in COMMANDS.items())
    parser = Parser(
        prog=f"doctor {command}" if command else "doctor",
        usage=f"%(prog)s [FLAGS] {_ARGUMENTS.get(command, '')}" if command else "doctor [COMMAND] [FLAGS]",
        description=module.__doc__ if command else f"{_JOBS}\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if command:
        parser.add_argument("command", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"doctor {__version__}")
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    own = len(parser._actions)
    _add_shared(parser)
    for action in parser._actions[own:]:
        if command and not _is_for(command, action.option_strings[0]):
            action.help = argparse.SUPPRESS
    # argparse would print the title of a group whose flags are all hidden.
    for group in list(parser._action_groups):
        if {action.help for action in group._group_actions} == {argparse.SUPPRESS}:
            parser._action_groups.remove(group)
    if command in (None, "explain", "run"):
        _add_fixing(parser)
    parser.set_defaults(run=module.run)
    return parser


def _is_for(command: str, flag: str) -> bool:
    if command in _ONLY_FOR:
        return flag in _ONLY_FOR[command].split()
    return flag not in _NOT_FOR.get(command, "").split()


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where to look (each can be repeated)").add_argument
    for flag, name, metavar, text in (
        ("--python", "pythons", "PATH", "an interpreter or an environment's folder"),
        ("--program", "programs", "PATH", "a program that is not Python, such as llama-server"),
        *((f"--{flag.kind}", f"place_{flag.kind}", flag.metavar, flag.help) for flag in place_flags()),
        ("--hosts-file", "hosts_files", "FILE", "on the hosts in this file"),
        ("--from", "snapshots", "FILE", "a saved snapshot"),
    ):
        add(flag, dest=name, metavar=metavar, action="append", default=[], type=_filled, help=text)

    add = parser.add_argument_group("how to judge").add_argument
    add("--gpu", metavar="NAME|CC", action="append", help='assume these GPUs: gb10, "RTX 5090", 12.1, sm_121')
    add("--strict", action="store_true", help="exit 1 on a warning, and 3 if nothing was judged")
    add("--driver", metavar="VERSION", help="assume this driver: 535, 580.95.05")
    add("--model", metavar="ID|PATH", type=_filled, help="judge this model's fit too")
    add("--python-version", metavar="X.Y", type=_python, help="the Python that a project is for")
    add("--as-of", metavar="DATE", type=_day, help="the day that a project's requirements are for, or today")
    add("--ignore", metavar="CAUSE", action="append", default=[], help="leave a cause out")
    add("--smoke-command", metavar="CMD", help="your own command as the last smoke stage")
    add("--timeout", metavar="SECONDS", type=_seconds, help="how long one machine may take (60)")
    add("--fanout", metavar="N", type=_fanout, help="how many hosts to work on at once (64)")
    add("--config", metavar="FILE", type=_filled, help="hosts and ignored causes (doctor.toml)")

    shown = parser.add_argument_group("output")
    output = shown.add_mutually_exclusive_group()
    for form, text in _FORMS.items():
        output.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=text)
    shown.add_argument("--progress", choices=["text", "json"], help="the form of progress on standard error")


def _add_fixing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("repair").add_argument
    add("--fix", action="store_true", help="apply the safe fixes for errors, and verify them")
    add("--yes", action="store_true", help="also apply the disruptive ones")
    add("--dry-run", action="store_true", help="show the plan and change nothing")
    add("--only", metavar="ID", action="append", default=[], help="only this fix or cause; also for warnings")
    add("--include-busy", action="store_true", help="also change SSH hosts whose GPUs are in use")


def _filled(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _python(text: str) -> str:
    if not (found := re.fullmatch(r"(3\.[1-9]\d?)(?:\.\d+)?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version of Python, such as 3.11")
    return found[1]


def _day(text: str) -> object:
    """Its end."""
    from datetime import UTC, date, datetime, time

    try:
        day = date.today() if text == "today" else date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2024-07-18, or `today`") from None
    return datetime.combine(day, time(23, 59, 59), UTC)


def _fanout(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < float(text) <= 1024):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1024")
    return int(text)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds between 0 and 86400")
