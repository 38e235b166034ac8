"""Projects, installs and builds in the app, with real uv and an index on loopback."""

from pathlib import Path

import pytest

from doctor.api.scanning import scan
from doctor.tui import session
from tests.projects.conftest import served  # noqa: F401
from tests.support.app import drive
from tests.support.checkouts import build_backend, waiting_for
from tests.support.real import listing
from tests.support.skews import module, versions

pytestmark = [pytest.mark.fixes, pytest.mark.usefixtures("served")]


async def install(ui, typed=""):
    await ui.press("i", *typed, "enter")
    await ui.sees("Download")
    await ui.press("y")


def test_a_checkout_goes_from_nothing_to_running_and_is_undone(index, monkeypatch):
    def own_places(selection, answered):
        """With no place named, a scan would find whatever else runs on this machine."""
        return scan(selection._replace(host_only=not selection.pythons), answered)

    monkeypatch.setattr(session, "scan", own_places)
    index.publish(module("words", "1"))
    Path("requirements.txt").write_text("words\n")
    Path("app.py").write_text("import words\nif __name__ == '__main__':\n    print('hello', 'there')\n")

    async def script(ui):
        assert "Press i to make it run" in ui.text
        await ui.press("i", "enter")
        await ui.sees("Install words 1")
        assert not Path(".venv").exists()
        await ui.press("y")
        await ui.sees("Installed. Press u to undo it")
        await ui.settled()
        await ui.press("x", "enter")
        await ui.sees("It worked")
        await ui.sees("hello there")
        await ui.press("u")
        await ui.sees("Undo run 1?")
        await ui.press("y")
        await ui.sees("Undid run 1")
        await ui.settled()

    drive(script, "h100")
    assert "words" not in versions(Path(".venv/bin/python"))


def test_a_build_shows_its_output_is_stopped_and_is_started_again(small, tmp_path):
    (source := tmp_path / "slow").mkdir()
    (source / "backend.py").write_text(build_backend("slow", waiting_for(tmp_path / "go")))
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        '[project]\nname = "slow"\nversion = "1"\n'
    )
    Path("requirements.txt").write_text(f"{source}\n")
    before = listing(small.site)

    async def script(ui):
        await install(ui)
        await ui.sees("Building slow @")
        assert "so far. Esc stops it." in ui.text
        await ui.press("escape")
        await ui.sees("Stopped")
        await ui.settled()
        assert listing(small.site) == before
        (tmp_path / "go").touch()
        await install(ui)
        await ui.sees("Press u to undo it")
        await ui.settled()

    drive(script, "h100", pythons=[small])
    assert versions(small.python)["slow"] == "1"


def test_a_project_is_checked_without_an_install_and_closed_again(small):
    Path("requirements.txt").write_text("torch==2.6.0\n")

    async def script(ui):
        await ui.press("p", *"nowhere", "enter")
        await ui.sees("does not exist")
        await ui.press("p", ".", "enter")
        await ui.sees("✗ kernels")
        await ui.settled()
        await ui.press("p", "enter")
        await ui.sees("There is no GPU software")

    drive(script, "rtx5090", pythons=[small])
