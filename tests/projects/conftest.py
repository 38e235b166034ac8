import os
import sys
from types import SimpleNamespace

import pytest

from doctor.cli import main
from tests.support.command import Result
from tests.support.skews import drifted, module, publish_dated
from tests.wheels.miniature import UP_TO_BLACKWELL, UP_TO_HOPPER, cudnn, torch, torchvision


@pytest.fixture
def served(index, monkeypatch, tmp_path):
    """torch 2.6 without Blackwell and 2.8 with it, on the index that uv is set to. The project's folder is current."""
    index.publish(torch("2.6.0", "12.4", UP_TO_HOPPER), torchvision("0.21.0", "2.6.0"))
    index.publish(torch("2.8.0", "12.8", UP_TO_BLACKWELL), torchvision("0.23.0", "2.8.0"), cudnn())
    for name, value in (index.variables | {"UV_DEFAULT_INDEX": f"{index.url}/simple"}).items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    (tmp_path / "app/.python-version").write_text("{}.{}".format(*sys.version_info))
    return index


@pytest.fixture
def dated(served):
    """lib 1.1 is the newest on day 15, and torch 2.6. torch 2.8 comes on day 200, and needs a newer sympy."""
    drifted(served)
    new = torch("2.8.0", "12.8", UP_TO_BLACKWELL)
    publish_dated(served, 0, torch("2.6.0", "12.4", UP_TO_HOPPER), torchvision("0.21.0", "2.6.0"), cudnn())
    publish_dated(
        served, 200, new._replace(requires=(*new.requires, "sympy>=2")), torchvision("0.23.0", "2.8.0")
    )
    for day, version in ((0, "1"), (190, "2"), (400, "3")):
        publish_dated(served, day, module("sympy", version), module("einops", version))
    return served


@pytest.fixture
def run(capfd):
    """The command, in this process."""

    def call(*arguments):
        capfd.readouterr()
        code = main(list(map(os.fspath, arguments)))
        out, err = capfd.readouterr()
        return Result(SimpleNamespace(returncode=code, stdout=out.encode(), stderr=err.encode()))

    return call
