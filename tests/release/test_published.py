"""What is published agrees with the code."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from doctor import __version__
from doctor.advice.recipes import all_recipes
from doctor.cli.arguments import COMMANDS, parser_for
from scripts.generate import GENERATED, ROOT
from tests.support.command import DOCTOR, doctor
from tests.support.recorded import FOLDER
from tests.support.schemas import validate

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", GENERATED)
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == GENERATED[path](), "Run `uv run python -m scripts.generate`."


def test_snapshots_fit_their_schema(small, stand_in):
    validate(
        json.loads(doctor("snapshot", "--python", small.add_torch(), variables=stand_in("h100")).out),
        "snapshot",
    )
    validate(json.loads(doctor("snapshot", "--from", FOLDER / "vllm-0.11.0.json.gz").out), "snapshot")


def test_links_in_the_manual_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    ]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_manual_has_every_command_flag_and_kind_of_step():
    manual = "".join(page.read_text() for page in PAGES)
    flags = {
        flag
        for command in (None, *COMMANDS)
        for a in parser_for(command)._actions
        for flag in a.option_strings[:1]
    }
    kinds = {f"`{step['kind']}`" for recipe in all_recipes() for step in recipe.steps}
    assert [
        word for word in (*flags, *kinds, *(f"doctor {name}" for name in COMMANDS)) if word not in manual
    ] == []


def test_version_help_and_the_module():
    module = subprocess.run([sys.executable, "-m", "doctor", "--version"], capture_output=True, text=True)
    assert module.stdout == doctor("--version").out == f"doctor {__version__}\n"
    first_screen = doctor("--help").out.splitlines()[:23]
    assert "doctor --fix " in "".join(first_screen) and any("exit codes" in line for line in first_screen)
    assert max(map(len, first_screen)) <= 80
    assert all(doctor(command, "--help").code == 0 for command in COMMANDS)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("doctor expl", "explain"),
        ("doctor --dry", "--dry-run"),
        ("doctor --gpu rtx509", "rtx5090"),
        ("doctor --fix --only triton-", "triton-ptxas"),
        ("doctor causes ptxas", "ptxas-too-old"),
        ("doctor history --fre", "--free"),
        ("doctor explain READ", "README.md"),
    ],
)
def test_bash_completes(typed, expected):
    script = """
    PATH=${0%/*}:$PATH; eval "$(doctor completion bash)"
    COMP_LINE=$1 COMP_POINT=${#1}; $(complete -p doctor | sed 's/.*-F //; s/ .*//') doctor; echo "${COMPREPLY[@]}"
    """
    completed = subprocess.run(
        ["bash", "-c", script, DOCTOR, typed], capture_output=True, text=True, cwd=ROOT
    )
    assert expected in completed.stdout.split(), completed


@pytest.mark.fixes
def test_the_examples_for_contributors_take_one_record_or_file_each(small, tmp_path):
    record, cause, test, recipe = re.findall(r"(?s)```\w+\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text())
    for name in ("src", "fixes"):
        shutil.copytree(ROOT / name, tmp_path / name)
    with open(tmp_path / "src/doctor/failures/records/toolkit-missing.toml", "a") as file:
        file.write(f"\n{record}")
    (tmp_path / "src/doctor/causes/tiny_cache.py").write_text(cause)
    (tmp_path / "fixes/cache-on.toml").write_text(recipe)
    (tmp_path / "test_tiny_cache.py").write_text(test)
    tests = [
        tmp_path / "test_tiny_cache.py",
        "tests/logs/test_records.py",
        "-k",
        "widget-needs or disabled_cache",
    ]
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-c", "pyproject.toml", *tests],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "src")},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert "2 passed" in ran.stdout, ran.stdout
    variables = {"PYTHONPATH": tmp_path / "src", "CUDA_CACHE_DISABLE": "1"}
    result = doctor(
        "--json", "--python", small.add_torch(), "--fix", "--only", "tiny-cache", variables=variables
    )
    assert [(entry["fix"], entry["outcome"]) for entry in result.target()["applied"]] == [
        ("cache-on", "fixed")
    ]
    assert small.variable("CUDA_CACHE_DISABLE", CUDA_CACHE_DISABLE="1") == "None"
