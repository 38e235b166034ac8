"""The flows that change nothing, on recorded snapshots."""

import json
from importlib import import_module

import pytest
from textual import events

from doctor.model.errors import ExitCode, UsageError
from doctor.model.snapshot import files
from doctor.tui.keys import KEYS
from tests.support.app import drive
from tests.support.command import doctor
from tests.support.driver import GIB, gpu
from tests.support.recorded import path_of, recorded

VLLM = [path_of("vllm-0.11.0")]
PTXAS = "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'"
HOSTILE = "jax[cuda12] [/usr/lib] [bold]x\x1b]0;title\x07\x1b[31m"
SHOWN = "jax[cuda12] [/usr/lib] [bold]x"


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
def test_it_opens_at_the_first_error_with_healthy_branches_folded(size, tmp_path):
    snapshot = recorded("torch-newest")
    snapshot.machines[0].environments += recorded("vllm-0.11.0").machines[0].environments
    files.save(snapshot, str(tmp_path / "both.json"))

    async def script(ui):
        assert "✗ Triton's ptxas 12.8 cannot assemble for the GB10" in ui.lines[0]
        assert ui.app.selected.label == "ptxas 12.8"
        for words in ("✗ ptxas 12.8 the GB10 needs 12.9 or newer", "Give Triton a ptxas", "q Quit"):
            await ui.sees(words, 5)
        shown = {row.node.target.name for row in ui.app.panes.tree_view.rows if row.node.subject}
        assert "/opt/vllm-0.11.0" in shown and "/opt/torch-newest" not in shown
        await ui.press("q")

    assert drive(script, "gb10", size, snapshots=[tmp_path / "both.json"]).return_value == ExitCode.ERROR


def test_keys_and_the_mouse_move_and_a_new_scan_keeps_the_place():
    async def script(ui):
        await ui.press("k", "up", "j")
        assert ui.app.selected.label == "triton 3.4.0"
        await ui.pilot.click("#tree", offset=(30, 5))
        assert ui.app.selected.label == "vllm 0.11.0"
        await ui.press("left", "left", "left", "r")
        await ui.settled()
        assert ui.app.selected.label == "/opt/vllm-0.11.0"
        assert "torchvision" not in ui.text
        await ui.press("right", "right", "right")
        await ui.sees("torchvision", 5)

    drive(script, "gb10", snapshots=VLLM)


def test_what_if_judges_again_without_a_scan(tmp_path):
    snapshot = tmp_path / "snapshot.json"
    files.save(recorded("torch-newest"), str(snapshot))

    async def script(ui):
        snapshot.unlink()
        assert "no NVIDIA GPU here" in ui.lines[0]
        assert "WHAT IF" not in ui.text
        await ui.press("w", *"v100", "enter")
        await ui.sees("error: missing-kernels", 10)
        assert "V100 is only simulated" in ui.text
        await ui.press("w", *"hopper", "down", "enter")
        await ui.sees("No error found", 10)
        await ui.press("d", *"535.183", "enter")
        await ui.sees("error: driver-too-old", 10)
        assert "driver 535.183 are only simulated" in ui.text
        await ui.press("d", "enter")
        await ui.sees("No error found", 10)
        await ui.press("w", "enter")
        await ui.until(lambda: "WHAT IF" not in ui.text, 10)

    drive(script, snapshots=[snapshot])


def test_the_matrix_marks_the_gpu_and_starts_at_what_is_missing():
    async def script(ui):
        await ui.press("m")
        await ui.sees("triton ptxas on 12.1 (the GB10, simulated): nothing", 10)
        rows = {" ".join(line.strip("│ ").split()[:2]): line for line in reversed(ui.lines)}
        assert "[✗]" in rows["triton ptxas"] and "[✗]" in rows["All together"]
        assert "[●]" in rows["torch libtorch_cuda"]
        assert "[PTX]" in rows["(vllm _vllm_fa2_C)"]

    drive(script, "gb10", (80, 24), snapshots=VLLM)


def test_the_matrix_counts_an_error_of_the_driver():
    async def script(ui):
        await ui.press("d", *"535", "enter")
        await ui.sees("error: driver-too-old", 10)
        await ui.press("m")
        await ui.sees("driver-too-old torch on 9.0 (the H100, simulated): an error", 10)
        assert "[✗]" in next(line for line in ui.lines if "All together" in line)

    drive(script, "h100", snapshots=[path_of("torch-newest")])


def test_every_key_starts_something_and_a_wide_footer_shows_them_all():
    for module, _, name in (key.flow.partition(".") for key in KEYS if "." in key.flow):
        assert callable(getattr(import_module(f"doctor.tui.{module}"), name))

    async def script(ui):
        assert all(f" {key.key} {key.name} " in "".join(ui.lines[-2:]) for key in KEYS)
        await ui.pilot.resize_terminal(80, 24)
        await ui.until(lambda: "f Fix" in ui.lines[-1] and "q Quit" in ui.lines[-1], 5)
        await ui.pilot.click("KeyBar", offset=(ui.lines[-1].index("Help"), 0))
        await ui.sees("Preview and fix the selected error", 5)

    drive(script, "gb10", (160, 45), snapshots=VLLM)


def test_a_snapshot_is_saved_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def script(ui):
        for answer in ("Saved to", "Choose another"):
            await ui.press("S")
            await ui.sees("Save a snapshot")
            await ui.press("enter")
            await ui.sees(answer)

    drive(script, "gb10", snapshots=VLLM)
    assert doctor("--from", "doctor-snapshot.json", "--gpu", "gb10", "--json").causes() == ["ptxas-too-old"]


def test_any_cause_can_be_read_from_a_healthy_line():
    async def script(ui):
        await ui.press("c", *"ptxas-too", "enter")
        await ui.sees("Triton compiles kernels", 5)

    drive(script, "h100", snapshots=VLLM)


def test_a_notebook_is_cited_by_its_cells(tmp_path):
    text = (
        f"UserWarning: TORCH_CUDA_ARCH_LIST is not set, all archs for visible cards are included\n{PTXAS}\n"
    )
    cell = {"cell_type": "code", "execution_count": 1, "outputs": [{"output_type": "stream", "text": text}]}
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [cell], "nbformat": 4}))

    async def script(ui):
        ui.app.post_message(events.Paste(str(tmp_path / "a.ipynb")))
        await ui.sees("- Cell 1: UserWarning", 10)
        assert "Line " not in ui.text

    drive(script, "h100", snapshots=VLLM)


def test_the_filter_keeps_what_matches():
    async def script(ui):
        await ui.press("slash", *"xform", "enter")
        assert ui.app.selected.label.startswith("xformers")
        assert "torchvision" not in ui.text
        await ui.press("slash", *"zzz")
        await ui.sees("No line matches", 5)
        await ui.press("escape")
        await ui.sees("torchvision", 5)

    drive(script, "gb10", snapshots=VLLM)


def test_the_saved_report_is_that_of_the_command_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = doctor("--markdown", "--gpu", "gb10", "--from", *VLLM).out

    async def script(ui):
        await ui.press("e", "ctrl+y")
        assert ui.app.clipboard == expected
        (tmp_path / "doctor-report.md").write_text("mine")
        await ui.press("enter")
        await ui.sees("Cannot write", 5)
        await ui.press("escape", "e", "enter")

    drive(script, "gb10", snapshots=VLLM)
    assert (tmp_path / "doctor-report.md").read_text() == "mine"
    assert (tmp_path / "doctor-report-2.md").read_text() == expected


def test_help_the_palette_and_a_causes_page():
    async def script(ui):
        await ui.press("question_mark")
        await ui.sees("Undo the last fix or install", 5)
        await ui.press("escape", "c")
        await ui.sees("assembler", 5)
        await ui.press("escape", "ctrl+p", *"matrix")
        await ui.sees("which library runs on which GPU", 10)
        await ui.pilot.pause(0.5)
        await ui.press("enter")
        await ui.sees("GPU code in", 10)

    drive(script, "gb10", snapshots=VLLM)


def test_a_log_is_opened_or_pasted(tmp_path):
    (tmp_path / "server.log").write_text(f"starting\n{PTXAS} {HOSTILE}\n")

    async def script(ui):
        await ui.press("o")
        await ui.type(str(tmp_path / "server.log"))
        await ui.press("enter")
        await ui.sees("error: ptxas-too-old", 10)
        assert ui.app.selected.target.kind == "log"
        await ui.sees("[/usr/lib]", 5)
        ui.app.post_message(events.Paste("loading\rRuntimeError: Found no NVIDIA driver on your system.\r"))
        await ui.sees("error: driver-missing", 10)
        assert ui.app.selected.findings[0].line_number == 2
        await ui.press("o")
        ui.app.post_message(events.Paste("Traceback (most recent call last):\rKeyError: '[b]'\r"))
        await ui.sees("No cause was found", 10)
        await ui.press("o", *"/no/such.log", "enter")
        await ui.sees("Cannot read /no/such.log", 10)

    drive(script, "h100", snapshots=VLLM)


def test_brackets_and_escape_sequences_stay_text(tmp_path):
    snapshot = recorded("vllm-0.11.0")
    (environment,) = snapshot.machines[0].environments
    environment.name = f"/{HOSTILE}"
    environment.package("triton").version = HOSTILE
    environment.package("torchvision").name = HOSTILE
    environment.triton.assemblers[0].path = HOSTILE
    files.save(snapshot, str(tmp_path / "hostile.json"))

    async def script(ui):
        assert f"triton {SHOWN}" in ui.text
        for keys in (["k"], ["m"], ["escape", "e"], ["escape", "w", *"[/x]"]):
            await ui.press(*keys)
            await ui.pilot.pause()
            assert not {"\x1b", "\x07"} & set(ui.text)
            assert "jax[cuda12]" in ui.text or "What if" in ui.text

    drive(script, "gb10", snapshots=[tmp_path / "hostile.json"])


def test_an_ascii_locale_gets_only_ascii(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")

    async def script(ui):
        assert "x Triton's ptxas" in ui.lines[0]
        for keys in ([], ["m"], ["escape", "question_mark"], ["escape", "ctrl+p"]):
            await ui.press(*keys)
            await ui.pilot.pause()
            assert ui.text.isascii(), ui.text

    drive(script, "gb10", (80, 24), snapshots=VLLM)


def test_a_light_terminal_gets_a_light_theme(monkeypatch):
    monkeypatch.setenv("COLORFGBG", "0;15")

    async def script(ui):
        assert not ui.app.current_theme.dark

    drive(script, snapshots=VLLM)


def test_gpu_memory_and_processes(small, stand_in, monkeypatch):
    def driver(**settings):
        monkeypatch.setenv("LD_LIBRARY_PATH", stand_in(gpu("h100", **settings))["LD_LIBRARY_PATH"])

    async def script(ui):
        await ui.press("g")
        await ui.sees("1.0 GiB of 80.0 GiB used", 5)
        driver(memory_free=20 * GIB, pid=1)
        await ui.press("r")
        await ui.sees("60.0 GiB of 80.0 GiB used")
        assert "No process" not in ui.text

    driver()
    drive(script, pythons=[small])


def test_a_snapshot_cannot_be_fixed():
    async def script(ui):
        await ui.press("f")
        await ui.sees("A snapshot is only a record", 10)

    drive(script, "gb10", snapshots=VLLM)


def test_bad_input_ends_the_app_with_its_error():
    async def script(ui):
        await ui.until(lambda: ui.app.return_value)

    assert isinstance(drive(script, wait=False, pythons=["/no/such/python"]).return_value, UsageError)


def test_a_slow_target_blocks_no_key_and_is_never_called_healthy(small):
    (small.site / "slow.pth").write_text("import time; time.sleep(60)\n")

    async def script(ui):
        await ui.sees("q Quit", 20)
        await ui.press("question_mark")
        await ui.sees("Show the keys", 5)
        await ui.press("escape")
        assert "Scanning" in ui.lines[0]
        await ui.press("ctrl+c")
        await ui.until(lambda: ui.app.return_value is not None, 5)

    assert drive(script, wait=False, pythons=[small]).return_value == ExitCode.NO_VERDICT


def test_the_path_of_a_log_is_completed(tmp_path):
    (tmp_path / "server.log").write_text(PTXAS)

    async def script(ui):
        await ui.press("o")
        await ui.type(str(tmp_path / "ser"))
        await ui.sees("server.log", 5)
        await ui.press("tab", "enter")
        await ui.sees("error: ptxas-too-old", 10)

    drive(script, "h100", snapshots=VLLM)
