"""What a key means, given the selected line."""

from types import SimpleNamespace

import pytest

from doctor.diagnose.engine import diagnose
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine, Snapshot
from doctor.tui.selection import environment_if_any


@pytest.mark.parametrize(("kind", "python"), [("venv", "/env/bin/python"), ("program", "")])
def test_a_command_or_an_install_goes_only_to_what_has_a_python(kind, python):
    machine = Machine("localhost", "localhost", environments=[Environment("/env", python, kind=kind)])
    app = SimpleNamespace(session=SimpleNamespace(report=diagnose(Snapshot([machine]))), selected=None)
    assert bool(environment_if_any(app)) == bool(python)
