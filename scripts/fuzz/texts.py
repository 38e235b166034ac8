"""Snapshots, logs and the files of a project."""

import contextlib
import gzip
import json
import random
import shutil
import tomllib
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import tomlkit

from doctor.diagnose.engine import diagnose
from doctor.diagnose.explanation import Explanation, read_log
from doctor.logscan.source import Source
from doctor.model.errors import DoctorError, UsageError
from doctor.model.resolution import Variant
from doctor.model.snapshot import files
from doctor.projects.checkouts.checkout import Checkout
from doctor.projects.editing import Wanted, edit
from doctor.projects.files.opening import read_project
from doctor.projects.pythons import pythons_for
from doctor.projects.resolving import Resolver
from doctor.repair.wheels.client import Client
from doctor.report.as_json import report_json
from doctor.report.as_markdown import report_markdown
from doctor.report.explanation import explanation_text
from doctor.report.style import Style
from doctor.stack.context import Assumptions
from scripts.fuzz.damage import change_a_value, damaged, damaged_text
from tests.projects.test_files import DOCKERFILE, REQUIREMENTS

TESTS = Path(__file__).parents[2] / "tests"
_WHEEL = 'wheels = [{url = "https://example.org/torch-2.6.0-cp312-cp312-manylinux1_x86_64.whl", size = 9}]\n'
_TORCH = 'name = "torch"\nversion = "2.6.0"\n'
_PROJECT_FILES = {
    "requirements.txt": REQUIREMENTS.replace("-r base.txt", "torchvision @ https://example.org/a.whl"),
    "pyproject.toml": """[project]
name = "app"
requires-python = ">=3.11"
dependencies = ["torch==2.6.0; sys_platform == 'linux'", "app[gpu]"]
optional-dependencies = {gpu = ["vllm"]}
[dependency-groups]
dev = ["pytest", {include-group = "dev"}]
[tool.uv]
sources = {torch = {index = "own"}, vllm = {path = "."}}
index = [{name = "own", url = "https://example.org/cu124"}]
constraint-dependencies = ["numpy<2"]
[tool.poetry.dependencies]
python = "^3.11"
triton = {version = "~3.2", extras = ["a"], platform = "linux"}
""",
    "uv.lock": f'version = 1\nrequires-python = ">=3.11"\n[[package]]\n{_TORCH}{_WHEEL}',
    "poetry.lock": f"""[[package]]\n{_TORCH}markers = "os_name == 'a'"\nsource = {{type = "legacy", url = "a"}}""",
    "pylock.toml": f"""lock-version = "1.0"\n[[packages]]\n{_TORCH}marker = "os_name == 'posix'"\n{_WHEEL}""",
}
_CHECKOUT_FILES = {
    "setup.py": """from setuptools import setup
with open("pkg/requirements.txt") as file:
    needs = [line for line in file] + ["torch>=2"]
extras = {"gpu": ["vllm"] if needs else []}
setup(name="app", install_requires=needs, extras_require=extras, entry_points={"console_scripts": ["go=pkg.cli:main"]})
""",
    "setup.cfg": "[metadata]\nname = app\n[options]\npython_requires = >=3.9\ninstall_requires =\n  torch<3\n",
    "pyproject.toml": '[project]\nname = "app"\ndynamic = ["dependencies"]\nscripts = {go = "pkg.cli:main"}\n',
    "environment.yml": "channels: [pytorch]\ndependencies:\n- python=3.10\n- pytorch=2.1\n- pip:\n  - einops==0.7\n",
    "install.sh": 'V=2.6\nfor p in a b; do pip install "$p" torch==${V}; done\nif [ -n "$V" ]; then uv sync; fi\n',
    "README.md": "conda create python=3.9\n`pip install torch==2.1.0 -r x.txt`\npython app.py\npython -m pkg.cli\n",
    "app.py": "import torch as t\nfrom pkg import cli\ndef main(): t.load(a=1)\nif __name__ == '__main__': main()\n",
    "pkg/cli.py": "from . import *\nfrom ..up import x\ntry: import yaml\nexcept Exception: pass\n",
    "pkg/requirements.txt": "numpy<2\n",
}
_WANTED = Wanted(
    {"torch": "2.8.0+cu128"}, ["torch"], [], [Variant("https://example.org/cu128", frozenset(["torch"]))]
)


def snapshot_reader(rng: random.Random, path: Path) -> None:
    """Mostly values of the right type, since any other is refused at the door."""
    document = json.loads(gzip.decompress(rng.choice(_samples("snapshots/*.json.gz"))))
    for _ in range(rng.randint(1, 30)):
        change_a_value(rng, document["machines"][0])
    data = json.dumps(document).encode()
    path.write_bytes(damaged(rng, data, [range(len(data))]) if rng.random() < 0.1 else data)
    with contextlib.suppress(UsageError):
        report = diagnose(files.load(str(path)), Assumptions(rng.choice([None, "gb10", "v100", "rtx5090"])))
        json.dumps(report_json(report))
        assert "\x1b" not in report_markdown(report)


def log_reader(rng: random.Random, path: Path) -> None:
    data = b"".join(rng.choices(_samples("logs/cases/*.log"), k=rng.randint(1, 4)))
    at = rng.randrange(len(data))
    data = data[:at] + data[at : at + rng.randint(1, 40)] * rng.choice([1, 1, 1, 5000]) + data[at:]
    data = rng.choice([data, data, data, gzip.compress(data), data.decode(errors="replace").encode("utf-16")])
    path.write_bytes(damaged(rng, data, [range(len(data))]))
    with contextlib.suppress(UsageError):
        log = read_log(Source(str(path)), Assumptions(), None)
        assert "\x1b" not in explanation_text(Explanation([log], Assumptions()), Style())


@cache
def _samples(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(TESTS.glob(pattern))]


def project_reader(rng: random.Random, path: Path) -> None:
    name, text = rng.choice(list(_PROJECT_FILES.items()))
    if name.endswith(".txt") or rng.random() < 0.5:
        text = damaged_text(rng, text)
    else:
        change_a_value(rng, document := tomllib.loads(text), keeps_type=rng.random() < 0.5)
        text = tomlkit.dumps(document)
    _read_and_edit(path, name, text)


def dockerfile_reader(rng: random.Random, path: Path) -> None:
    _read_and_edit(path, "Dockerfile", damaged_text(rng, DOCKERFILE))


def checkout_reader(rng: random.Random, folder: Path) -> None:
    """All that `doctor install` reads of a checkout before it resolves."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "pkg").mkdir(parents=True)
    chosen = rng.sample(list(_CHECKOUT_FILES), rng.randint(1, len(_CHECKOUT_FILES)))
    for name in chosen:
        text = _CHECKOUT_FILES[name]
        (folder / name).write_text(
            damaged_text(rng, text) if name in chosen[:2] else text, "utf-8", "replace"
        )
    with contextlib.suppress(DoctorError):
        checkout = Checkout([str(folder)], datetime(2025, 1, 1, tzinfo=UTC), "x86_64")
        pythons_for(checkout.declared)
        assert all(line.name for line in checkout.wished.lines)


def _read_and_edit(folder: Path, name: str, text: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "deps").mkdir(parents=True)
    (folder / "deps/requirements.txt").write_text("vllm\n")
    (folder / name).write_text(text, "utf-8", "replace")
    with contextlib.suppress(DoctorError):
        declared = read_project(str(folder / name))
        resolver = Resolver(pythons_for(declared)[0], "x86_64")
        Client(declared.indexes)
        if name == "pylock.toml":
            resolver.after(declared.installs)
        elif not name.endswith(".lock"):
            edit(declared, _WANTED)
