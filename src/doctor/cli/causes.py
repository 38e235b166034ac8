"""Lists the causes that doctor knows, or shows one's page."""

from argparse import ArgumentParser, Namespace
from typing import Any

from doctor.advice.recipes import all_recipes
from doctor.causes import Cause, all_causes, cause_named
from doctor.cli.output import show_json
from doctor.model.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cause", metavar="ID", nargs="?", help="a cause, such as ptxas-too-old")


def run(options: Namespace) -> ExitCode:
    causes = [cause_named(options.cause)] if options.cause else list(all_causes().values())
    if options.form == "json":
        listed = [{"id": c.id, "title": c.title, "page": c.page, "fixes": _fixes(c)} for c in causes]
        show_json({"causes": listed})
    elif options.form == "markdown" or options.cause:
        print("\n\n".join(page_of(cause, "## " if options.form == "markdown" else "") for cause in causes))
    else:
        width = max(len(cause.id) for cause in causes)
        print("\n".join(f"{cause.id:{width}}  {cause.title}" for cause in causes))
    return ExitCode.OK


def _fixes(cause: Cause) -> list[dict[str, Any]]:
    return [{"id": each.id, "safety": each.safety} for each in all_recipes() if cause.id in each.causes]


def page_of(cause: Cause, heading: str) -> str:
    fixes = ", ".join(f"`{fix['id']}` ({fix['safety']})" for fix in _fixes(cause))
    page = f"{heading}{cause.id}\n\n{cause.page}"
    return f"{page}\n\nFixes, in the order tried: {fixes}." if fixes else page
