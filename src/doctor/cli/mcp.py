"""Serves scan, explain, project, model and plan to a coding agent, over MCP on standard input and output."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from doctor.model.errors import ExitCode, UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--allow-changes", action="store_true", help="also offer the tools fix and undo")
    parser.add_argument("--yes", action="store_true", help="let the tool fix apply disruptive fixes too")


def run(options: Namespace) -> ExitCode:
    if options.yes and not options.allow_changes:
        raise UsageError("--yes goes with --allow-changes.")
    places = options.named_places.values()
    if any([*places, options.pythons, options.snapshots, options.gpu, options.driver, options.config]):
        raise UsageError("Each call of a tool names its own place and GPU. DOCTOR_CONFIG names the config.")
    if not (find_spec("mcp") and find_spec("mcp.server") and find_spec("mcp.server.mcpserver")):
        raise UsageError(
            "`doctor mcp` needs the extra `mcp`. Install it with: pip install 'gpu-stack-doctor[mcp]', "
            "or in a clone: uv tool install '.[mcp]'"
        )
    from doctor.mcp_server import server

    server(options.allow_changes, options.yes).run()
    return ExitCode.OK
