"""An editable package whose build writes a library into its own folder."""

import pytest

from tests.support.real import listing

pytestmark = pytest.mark.fixes

PROJECT = """
[project]
name = "inplace"
version = "1.0"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import os, zipfile
def build_editable(folder, *_, **__):
    for name in ("new.so", "old.so"):
        with open(name, "w") as file:
            file.write("built")
    assert not os.path.exists("fails")
    files = {
        "inplace.pth": os.getcwd(),
        "inplace-1.0.dist-info/METADATA": "Metadata-Version: 2.1\\nName: inplace\\nVersion: 1.0\\n",
        "inplace-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    files["inplace-1.0.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in files)
    with zipfile.ZipFile(f"{folder}/inplace-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "inplace-1.0-py3-none-any.whl"
"""


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "inplace").mkdir()
    for name, text in {"pyproject.toml": PROJECT, "backend.py": BACKEND, "old.so": "the person's"}.items():
        (folder / name).write_text(text)
    (tmp_path / "requirements.txt").write_text(f"-e {folder}\n")
    return folder


def libraries(folder):
    return {path.name: path.read_text() for path in folder.glob("*.so")}


def test_undo_takes_its_libraries_back_and_the_next_install_builds_them_again(served, run, small, source):
    before = listing(small)
    for _ in range(2):
        result = run(
            "install", "-r", source.with_name("requirements.txt"), "--python", small, "--gpu", "h100"
        )
        assert libraries(source) == {"new.so": "built", "old.so": "built"}, result
        assert run("undo", "--python", small).code == 0
        assert (libraries(source), listing(small)) == ({"old.so": "the person's"}, before)


def test_a_failed_build_leaves_the_libraries_as_they_were(served, run, small, source):
    (source / "fails").touch()
    result = run("install", "-r", source.with_name("requirements.txt"), "--python", small, "--gpu", "h100")
    assert (result.code, libraries(source)) == (1, {"old.so": "the person's"}), result
