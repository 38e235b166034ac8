"""The flows that reach other hosts: scanning them, logging in, and the fleet."""

from textual.app import SuspendNotSupported

from doctor.api.scanning import log_in, waiting_hosts, wants_login
from doctor.model.errors import DoctorError
from doctor.model.options import Selection
from doctor.report.fleet_summary import summarize
from doctor.tui import repairs
from doctor.tui.background import in_background
from doctor.tui.screens.dialogs import Prompt
from doctor.tui.screens.fleet import Fleet
from doctor.tui.shell import Shell


async def add(app: Shell) -> None:
    first = app.session.selections[0]
    if first.snapshots:
        raise DoctorError("A host cannot be added to a snapshot. Start doctor without --from.")
    hint = "Type user@box, an alias from your SSH config, a range such as gpu[01-16], or @group."
    if typed := await app.push_screen_wait(Prompt("Add hosts", hint)):
        selection = Selection(hosts=[typed], groups=first.groups, seconds=first.seconds, fanout=first.fanout)
        await scan(app, selection, is_new=True)


async def scan(app: Shell, selection: Selection, is_new: bool = False) -> None:
    """Each host has its line before it answers. The terminal goes to ssh only when it has something to ask."""
    session = app.session
    waiting = await in_background(lambda: waiting_hosts(selection))
    if is_new and selection not in session.selections:
        session.selections.append(selection)
    await session.scan(selection, waiting)
    if wants_login(selection) and not app.job:
        try:
            with app.suspend():
                log_in(selection)
        except SuspendNotSupported:
            return
        await session.scan(selection)


async def show_fleet(app: Shell) -> None:
    summary = summarize(app.session.report)
    if len(summary.hosts) < 2:
        raise DoctorError("This view needs at least two hosts. Press a to add hosts.")
    if not (answer := await app.push_screen_wait(Fleet(summary))):
        return
    group, wants_fix = answer
    target, finding = group.members[0]
    app.panes.go_to(target.id, finding.subject if finding else "")
    if wants_fix:
        app.alone(lambda: repairs.fix_group(app, group))
