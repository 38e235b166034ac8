"""Checks that share a process, or bytecode."""

import subprocess
import sys

import pytest

from tests.apps.environments import stage
from tests.support.command import doctor
from tests.support.real import listing

COUNTS = "open({log!r}, 'a').write({name!r})\n"
LOADERS = "def get_config(*_, **__): {}\ndef get_tokenizer(*_, **__): pass\n"
IMPORT = """
import sys
from doctor.remote.smoke import bytecode
bytecode.keep_in(sys.argv[1])
sys.path.insert(0, sys.argv[2])
compiled = []
sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(arguments[1]))
import sample
print(sample.value, sample.function.__code__.co_filename == sample.__file__, sample.__file__ in compiled)
"""


def with_sglang(small, log, loading="pass"):
    files = {
        "sglang/__init__.py": COUNTS.format(log=str(log), name="s"),
        "sglang/srt/hf_transformers.py": LOADERS.format(loading),
    }
    return small.add_torch().add("sglang", "9.0", files, ["torch"])


def test_a_server_is_imported_once_for_its_import_and_its_load(small, tmp_path):
    before = listing(with_sglang(small, log := tmp_path / "imports"))
    result = doctor("smoke", "--python", small, "--json")
    assert [stage(result, name)["status"] for name in ("import", "load")] == ["passed", "passed"], result
    # The other import is that of all GPU packages together.
    assert (log.read_text(), listing(small)) == ("ss", before)


@pytest.mark.parametrize("loading", ["raise ValueError('no model')", "import os; os.abort()"])
def test_a_later_failure_is_repeated_alone_and_fails_only_its_own_stage(small, tmp_path, loading):
    with_sglang(small, log := tmp_path / "imports", loading=loading)
    result = doctor("smoke", "--python", small, "--json")
    assert [stage(result, name)["status"] for name in ("import", "load")] == ["passed", "failed"], result
    assert log.read_text() == "sss"


def test_the_parts_after_torch_share_its_import_and_a_failure_keeps_its_own_output(small, tmp_path):
    small.add_torch()
    (small.site / "torch/__init__.py").write_text(
        COUNTS.format(log=str(log := tmp_path / "imports"), name="t")
    )
    result = doctor("smoke", "--python", small, "--gpu", "h100", "--json")
    assert (stage(result, "import")["status"], stage(result, "inference")["status"]) == (
        "passed",
        "failed",
    ), result
    assert "manual_seed" in stage(result, "inference")["detail"]
    # The second import asks about the name that the failure lacks.
    assert log.read_text() in ("t", "tt")


def test_bytecode_is_found_by_the_sources_content(tmp_path):
    (kept := tmp_path / "kept").mkdir()

    def imported(folder, value):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "sample.py").write_text(f"value = {value}\ndef function(): pass\n")
        return subprocess.check_output(
            [sys.executable, "-B", "-c", IMPORT, kept, tmp_path / folder], text=True
        ).split()

    assert imported("try", 1) == ["1", "True", "True"]
    assert imported("installed", 1) == ["1", "True", "False"]
    assert imported("installed", 2) == ["2", "True", "True"]
    assert not list(tmp_path.glob("*/__pycache__"))
