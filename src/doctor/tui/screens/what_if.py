"""Searchable lists: of GPUs and drivers to simulate, and of causes."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text
from textual import on
from textual.widgets import Input, OptionList

from doctor.causes import all_causes
from doctor.knowledge import cuda
from doctor.knowledge.gpus import dotted, find_model, generations, models
from doctor.model.errors import UsageError
from doctor.stack.context import Assumptions
from doctor.tui.screens.dialogs import Dialog, button
from doctor.tui.words import plain


class Choice(NamedTuple):
    # As `--gpu` or `--driver` takes it; empty for the machine's own.
    value: str
    name: str
    remark: str


def gpu_picker() -> "Picker":
    def choice(value: str, name: str, capability: int) -> Choice:
        generation = generations().get(capability)
        return Choice(value, name, f"{dotted(capability)}  {generation.architecture if generation else ''}")

    def typed(text: str) -> Choice | None:
        model = find_model(text)
        return choice(text, model.name, model.capability) if model else None

    newest_first = sorted(models(), key=lambda model: -model.capability)
    choices = [choice(model.name, model.name, model.capability) for model in newest_first]
    own = Choice("", "This machine's own GPU", "nothing is simulated")
    return Picker("Simulate a GPU", "A name, a generation or a capability", [own, *choices], typed)


def driver_picker() -> "Picker":
    def choice(version: str) -> Choice:
        release = cuda.cuda_of_driver(version)
        remark = f"came with CUDA {release}" if release else "newer than any that doctor knows"
        return Choice(version, f"Driver {version}", remark)

    def typed(text: str) -> Choice | None:
        try:
            Assumptions(driver=text)
        except UsageError:
            return None
        return choice(text)

    choices = [choice(str(branch)) for branch in reversed(cuda.driver_branches())]
    own = Choice("", "Do not simulate a driver", "a simulated GPU then has a new driver")
    return Picker("Simulate a driver", "A version, such as 535", [own, *choices], typed)


def cause_picker() -> "Picker":
    choices = [Choice(cause.id, cause.id, cause.title) for cause in all_causes().values()]
    return Picker("Read about a cause", "Any word of its name or its title", choices, lambda _: None)


class Picker(Dialog[str]):
    def __init__(
        self, title: str, hint: str, choices: list[Choice], typed: Callable[[str], Choice | None]
    ) -> None:
        self._choices, self._typed = choices, typed
        self._shown: list[Choice] = []
        self._search = Input(placeholder=hint, compact=True)
        self._list = OptionList()
        self._list.can_focus = False
        buttons = [button("Choose (Enter)", "choose", main=True)]
        super().__init__(title, self._search, self._list, buttons=buttons, close="Cancel (Esc)")

    def on_mount(self) -> None:
        self._narrow()

    def action_move(self, lines: int) -> None:
        if lines > 0:
            self._list.action_cursor_down()
        else:
            self._list.action_cursor_up()

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def action_choose(self) -> None:
        if self._list.highlighted is not None:
            self.answer(self._shown[self._list.highlighted].value)

    @on(Input.Changed)
    def _narrow(self) -> None:
        text = self._search.value.strip()
        exact = self._typed(text)
        words = [_squeezed(word) for word in text.split()]
        found = [c for c in self._choices if all(word in _squeezed(f"{c.name}|{c.remark}") for word in words)]
        self._shown = [exact, *(choice for choice in found if choice.name != exact.name)] if exact else found
        self._list.set_options(
            Text.assemble(plain(c.name.ljust(30)), " ", (c.remark, "dim")) for c in self._shown
        )
        self._list.highlighted = 0 if self._shown else None


def _squeezed(text: str) -> str:
    return re.sub(r"[\s_-]", "", text).casefold()
