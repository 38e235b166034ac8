"""Files of the kinds that release 0.3 was the first to store. Every later release must open them: never change them."""

import gzip
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from doctor.model.snapshot import files, remembered
from tests.release.test_format_1 import holds
from tests.support.command import doctor
from tests.support.real import listing
from tests.support.recorded import recorded

FOLDER = Path(__file__).with_name("release-0.3")


def test_a_bridge_works_and_its_run_is_undone(small):
    if small.site.parent.name != "python3.11":
        pytest.skip("The journal names the folders of Python 3.11.")
    before = listing(small.add_torch().add("nvidia-cudnn-cu12", "9.5.0"))
    shutil.copytree(FOLDER / "journal", small.folder / ".doctor")
    shutil.copy(FOLDER / "00-doctor-torch.pth", small.site)
    subprocess.run([small.python, "-B", "-c", "from torch import Tuple"], check=True)
    assert doctor("undo", "--python", small).code == 0
    assert listing(small) == before


def test_the_state_of_the_command_that_now_fails_is_found_and_opens_whole(tmp_path, monkeypatch):
    shutil.copytree(FOLDER / "worked", tmp_path / "doctor/worked")
    (saved,) = tmp_path.glob("doctor/worked/*/*.gz")
    saved.with_suffix("").write_bytes(text := gzip.decompress(saved.read_bytes()))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(socket, "gethostname", lambda: "box")
    (machine,) = recorded("cupy").machines
    record = remembered.recall(machine, machine.environments[0])
    assert record.command == "python train.py"
    assert holds(json.loads(files.dumps(record.snapshot)), json.loads(text), same_values=True)
