"""Each GPU's memory and the processes on it, as of the last scan."""

from rich.text import Text
from textual.containers import VerticalScroll
from textual.widgets import Static

from doctor.knowledge.gpus import shares_memory
from doctor.model.address import HOST_KINDS
from doctor.model.errors import DoctorError
from doctor.model.snapshot.driver import Gpu
from doctor.model.text import byte_size, printable
from doctor.stack.context import short_name
from doctor.tui.screens.dialogs import Dialog, button
from doctor.tui.session import Session
from doctor.tui.words import Page

_BAR = 30


class Gpus(Dialog[None]):
    BINDINGS = [("r", "again"), ("g", "close")]

    def __init__(self, session: Session) -> None:
        self._session = session
        self._body, buttons = Static(self._page()), [button("Scan again (r)", "again")]
        super().__init__("GPUs, as of the last scan", VerticalScroll(self._body), buttons=buttons)

    def action_again(self) -> None:
        # The app's worker, so that closing this does not cut the scan short.
        self.app.run_worker(self._scan())

    async def _scan(self) -> None:
        try:
            await self._session.scan_again()
        except DoctorError as error:
            self.app.notify(printable(str(error)), severity="warning", markup=False)
        self._body.update(self._page())

    def _page(self) -> Page:
        page = Page()
        hosts = [machine for machine in self._session.known.machines.values() if machine.kind in HOST_KINDS]
        for host in hosts:
            where = f"{host.name}, " if len(hosts) > 1 else ""
            for index, gpu in enumerate(host.driver.gpus):
                page.heading(f"{where}GPU {index}: {short_name(gpu.name)}")
                _add_gpu(page, gpu)
            if not host.driver.gpus:
                page.gap()
                page.line(f"{host.name}: {host.unreachable or 'the driver lists no NVIDIA GPU.'}")
        return page


def _add_gpu(page: Page, gpu: Gpu) -> None:
    if gpu.memory_total and gpu.memory_free is not None:
        used = max(gpu.memory_total - gpu.memory_free, 0)
        filled = round(_BAR * used / gpu.memory_total)
        bar = Text.assemble(("█" * filled, "cyan"), ("░" * (_BAR - filled), "dim"))
        page.item(bar, f"{byte_size(used)} of {byte_size(gpu.memory_total)} used")
    else:
        shared = gpu.capability and shares_memory(gpu.capability)
        page.line("It shares the CPU's memory." if shared else "The driver does not give its memory.", "dim")
    for process in gpu.processes or ():
        memory = "?" if process.memory is None else byte_size(process.memory)
        state = " (stopped)" if process.stopped else ""
        page.item(f"{process.pid:>8} {memory:>9} ", process.name + state)
    if not gpu.processes:
        page.line("Its processes could not be read." if gpu.processes is None else "No process.", "dim")
