"""Drives the Textual app with its Pilot."""

import asyncio
import time

from textual import events

from doctor.model.options import Selection
from doctor.stack.context import Assumptions
from doctor.tui.app import DoctorApp


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        """What the screen shows, with runs of white space as one space. A notice is also there unwrapped."""
        notices = [str(toast.render()) for toast in self.app.screen.query("Toast")]
        return " ".join(" ".join([*self.lines, *notices]).split())

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def type(self, text):
        """All at once, as a fast typist does. The pilot would wait for the screen after each character."""
        for character in text:
            self.app.post_message(events.Key(character, character))
        await self.pilot.pause()

    async def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline and self.app.is_running, "\n".join(self.lines)
            await asyncio.sleep(0.05)

    async def sees(self, words, seconds=90):
        await self.until(lambda: words in self.text, seconds)

    async def settled(self):
        await self.until(lambda: hasattr(self.app, "session") and self.app.session.report.targets)
        await self.until(lambda: self.app.session.settled and not self.app.job)
        await self.pilot.pause()


def drive(script, gpu=None, size=(160, 50), wait=True, smoke_command=None, **places):
    """Runs `await script(driver)` in an app that looks at these places, and gives the app."""
    places = {name: [str(item) for item in items] for name, items in places.items()}
    inner = {kind: places.pop(kind) for kind in ("container", "image", "compose") if kind in places}
    app = DoctorApp(lambda: (Selection(**places, inner=inner), Assumptions(gpu)), smoke_command)

    async def run():
        async with app.run_test(size=size, notifications=True) as pilot:
            driver = Driver(app, pilot)
            if wait:
                await driver.settled()
            await script(driver)

    asyncio.run(run())
    return app
