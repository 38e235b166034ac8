"""The main screens, character by character. `UPDATE_SCREENS=1` writes screens/ again; read the difference."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from doctor.model.results import Applied
from doctor.tui.screens.preview import Preview
from tests.support.app import drive
from tests.support.recorded import path_of

FOLDER = Path(__file__).with_name("screens")
PLANS = [
    Applied("torch-variant", "missing-kernels", "skipped", "Install torch 2.6.0 for CUDA 12.8.", detail="It has none."),
    Applied(
        "torch-from-pypi", "missing-kernels", "planned", "Install a torch from PyPI that suits the GPU.",
        changes=["torch 2.6.0 -> 2.8.0", "torchvision 0.21.0 -> 0.23.0", "triton 3.2.0 -> 3.4.0"],
        download_bytes=3 * 2**30, packages={"torch": "2.8.0", "torchvision": "0.23.0", "triton": "3.4.0"},
    ),
]  # fmt: skip
both_sizes = pytest.mark.parametrize("size", [(80, 24), (160, 45)], ids="{0[0]}x{0[1]}".format)


async def compare(ui, name):
    path = FOLDER / "{}-{}x{}.txt".format(name, *ui.app.size)

    def shown():
        return "".join(f"{line.rstrip()}\n" for line in ui.lines)

    if os.environ.get("UPDATE_SCREENS"):
        await ui.pilot.pause(1)
        path.write_text(shown())
    await ui.until(lambda: shown() == path.read_text(), 10)


@both_sizes
def test_the_tree_and_the_matrix(size):
    async def script(ui):
        await compare(ui, "tree")
        await ui.press("m")
        await compare(ui, "matrix")

    drive(script, "gb10", size, snapshots=[path_of("vllm-0.11.0")])


@both_sizes
def test_the_preview_and_the_tree_as_it_will_be(size):
    """A snapshot cannot be planned for, so the plans are given."""

    async def script(ui):
        target = replace(ui.app.session.report.targets[-1], applied=PLANS)
        await ui.app.push_screen(Preview("What will change", lambda *_: [target]))
        await ui.sees("Download")
        await compare(ui, "preview")
        await ui.press("t")
        await compare(ui, "forecast")

    drive(script, "rtx5090", size, snapshots=[path_of("torch-2.6.0")])
