"""Repair by search, with real uv and real environments of small packages."""

import signal
import subprocess

import pytest
import uv

from tests.support.command import CLOSED_PORT, DOCTOR, doctor
from tests.support.real import listing
from tests.support.skews import drifted, fixes, module, publish_dated, versions
from tests.support.sshd import wait_until

pytestmark = pytest.mark.fixes
FIX = ("run", "--fix", "--json")


def tries(result):
    return result.err.count(" of at most 12: ")


@pytest.mark.parametrize("code", ["import app.named", "import app.moduled"])
def test_a_failing_import_is_cured_with_the_version_of_the_callers_day(index, install, run, code):
    python = install(*drifted(index))
    before = listing(python.parent.parent)
    result = run(*FIX, "--", python, "-c", f"open('ran', 'a').write('x'); {code}")
    assert (result.code, fixes(result)) == (0, [("fixed", "Install lib 1.1.")]), result
    assert versions(python) == {"app": "1.0", "lib": "1.1"} and tries(result) == 1
    assert "To keep it, add to your requirements: lib==1.1" in result.target()["applied"][0]["notes"]
    assert (python.parents[2] / "ran").read_text() == "xx"
    assert doctor("undo", "--python", python, variables={"PIP_INDEX_URL": CLOSED_PORT}).code == 0
    assert listing(python.parent.parent) == before


def test_the_versions_that_last_worked_are_tried_first(index, install, run, variables):
    app, newest = drifted(index)
    python = install(app, "lib==1.0")
    command = ["--", python, "-c", "import app.named"]
    assert run("run", *command).code == 0
    installing = [
        uv.find_uv_bin(),
        "pip",
        "install",
        "--python",
        python,
        "--index-url",
        f"{index.url}/simple",
    ]
    subprocess.run(
        [*installing, newest], env={name: value for name, value in variables.items() if value}, check=True
    )
    result = run(*FIX, *command)
    assert (fixes(result), tries(result)) == ([("fixed", "Install lib 1.0.")], 1), result


def test_an_index_without_upload_times_is_stepped_down(index, install, run):
    python = install(*drifted(index, dated=False))
    result = run(*FIX, "--", python, "-c", "import app.named")
    assert fixes(result) == [("fixed", "Install lib 1.5.")], result


@pytest.mark.parametrize(
    ("call", "summary"),
    [
        ("connect", "app 1.0 calls Client.__init__(proxies=...), which lib 2.11 does not accept."),
        ("measure", "app 1.0 uses Client.size, which lib 2.11 lacks."),
    ],
)
def test_a_call_that_fails_is_asked_about_and_not_made(index, install, run, call, summary):
    python = install(*drifted(index))
    command = ["--", python, "-c", f"import app; app.{call}()"]
    assert run("run", "--json", *command).target()["findings"][0]["summary"] == summary
    result = run(*FIX, *command)
    assert (result.code, result.json["command"]["runs"], versions(python)["lib"]) == (0, 2, "1.1"), result


@pytest.mark.parametrize(
    ("old", "new", "use"),
    [
        ("def load(a, b=0): pass", "def load(a): pass", "lib.load(1, b=2)"),
        ("def load(a, b=0): pass", "def load(a, b): pass", "lib.load(1)"),
        ("def load(a, b=0): pass", "def load(a): pass", "lib.load(1, 2)"),
        ("def load(**more): more.pop('b')", "def _load(): pass\ndef load(): pass", "lib.load(b=2)"),
        ("LIMIT = 1", "", "lib.LIMIT"),
        (
            "def load(a, b=0): pass",
            "import functools, inspect\ndef checked(f):\n @functools.wraps(f)\n"
            " def wrapper(*a, **k): inspect.signature(f).bind(*a, **k)\n return wrapper\n@checked\ndef load(a): pass",
            "\n lib.load(1, b=2)",
        ),
        ("class Box:\n def __init__(self): self.size: int = 1", "class Box: pass", "lib.Box().size"),
        (
            "class Base:\n def __init__(self, b=0): pass\nclass Box(Base):\n def __init__(self, **k): Base(**k)",
            "class Box:\n def __init__(self): pass",
            "lib.Box(b=1)",
        ),
        (
            "class Base: size = 1\ndef make(): return Base()",
            "class Base: pass\nclass Box(Base): pass\ndef make(): return Box()",
            "lib.make().size",
        ),
    ],
)
def test_each_kind_of_missing_name_has_a_question(index, install, run, old, new, use):
    publish_dated(
        index, 0, module("lib", "1.0", old), module("app", "1.0", f"import lib\ndef go(): {use}", ["lib"])
    )
    publish_dated(index, 50, module("lib", "2.0", new))
    result = run(*FIX, "--", install("app==1.0", "lib==2.0"), "-c", "import app; app.go()")
    assert (result.code, fixes(result)) == (0, [("fixed", "Install lib 1.0.")]), result


def test_a_newer_caller_that_does_without_the_name_answers_the_question(index, install, run):
    pins = drifted(index)
    newer = module("app", "2.0", "import lib\ndef connect(): lib.Client()", ["lib"])
    publish_dated(index, 200, newer, module("other", "1.0", requires=["lib>=2"]))
    python = install(*pins, "other==1.0")
    result = run(*FIX, "--", python, "-c", "import app; app.connect()")
    assert (result.code, fixes(result)) == (0, [("fixed", "Install app 2.0.")]), result


def test_a_failure_with_no_question_is_searched_for_only_with_a_smoke_command(index, install, run):
    publish_dated(index, 0, module("lib", "1.0", "def load(a, b): pass"))
    publish_dated(index, 1, module("app", "1.0", "import lib\ndef go(): lib.load(1, b=2)", ["lib"]))
    publish_dated(index, 50, module("lib", "2.0", "def load(b): pass"))
    command = ["--", install("app==1.0", "lib==2.0"), "-c", "import app; app.go()"]
    result = run(*FIX, "--yes", *command)
    assert (result.code, tries(result)) == (1, 0) and "--smoke-command" in result.json["verdict"], result
    assert run(*FIX, "--smoke-command", "python -c 'import app; app.go()'", *command).code == 0


def test_a_command_that_read_its_input_is_never_run_again(index, install, run):
    python = install(*drifted(index))
    result = run(*FIX, "--", python, "-c", "input(); import app.named", data=b"rows\n")
    assert "has read its input" in result.json["verdict"]
    assert (result.code, result.json["command"]["runs"], versions(python)["lib"]) == (1, 1, "1.1")


def test_input_that_was_not_read_waits_for_the_next_run(index, install, run):
    python = install(*drifted(index))
    result = run(*FIX, "--", python, "-c", "import app.named; print(input()[::-1])", data=b"stressed\n")
    assert result.code == 0 and "desserts" in result.err


def test_what_is_not_there_yet_moves_the_provider_up(index, install, run):
    publish_dated(index, 0, module("lib", "1.0"))
    publish_dated(
        index, 10, module("lib", "1.1", "new = 1"), module("app", "1.0", "from lib import new", ["lib"])
    )
    python = install("app==1.0", "lib==1.0")
    assert fixes(run(*FIX, "--", python, "-c", "import app")) == [("fixed", "Install lib 1.1.")]


def test_a_requirement_that_is_met_stays_met(index, install, run):
    pins = drifted(index)
    publish_dated(
        index,
        200,
        module("other", "1.0", requires=["lib>=2"]),
        module("app", "2.0", requires=["lib"], named=""),
    )
    python = install(*pins, "other==1.0")
    result = run(*FIX, "--", python, "-c", "import app.named")
    assert versions(python) == {"app": "2.0", "lib": "2.11", "other": "1.0"}, result


def test_a_package_in_the_way_moves_too_when_nothing_smaller_works(index, install, run):
    pins = drifted(index)
    index.publish(module("other", "1.0", requires=["lib"]), module("other", "2.0", requires=["lib>=2"]))
    python = install(*pins, "other==2.0")
    result = run(*FIX, "--", python, "-c", "import app.named")
    assert versions(python) == {"app": "1.0", "lib": "1.1", "other": "1.0"}, result


def test_an_unmet_requirement_that_a_run_fails_on_is_a_conflict(index, install, run):
    drifted(index)
    code = "import lib\nif not hasattr(lib, 'helper'): raise ImportError('needs an older lib')"
    index.publish(module("strict", "1.0", code, ["lib<1.3"]))
    python = install("strict==1.0", "lib==2.11")
    assert run("run", "--json", "--", python, "-c", "import strict").causes() == ["package-conflict"]
    assert fixes(run(*FIX, "--", python, "-c", "import strict")) == [("fixed", "Install lib 1.2.")]


def test_a_chain_is_followed_in_one_run_that_one_undo_restores(index, install, run):
    pins = drifted(index)
    publish_dated(index, 0, module("second", "1.0", "thing = 1"))
    code = "from lib import helper\nfrom second import thing"
    publish_dated(index, 12, module("both", "1.0", code, ["lib", "second"]))
    publish_dated(index, 50, module("second", "2.0"))
    python = install(pins[1], "both==1.0", "second==2.0")
    result = run(*FIX, "--", python, "-c", "import both")
    assert fixes(result) == [("fixed", "Install lib 1.1."), ("fixed", "Install second 1.0.")], result
    assert run("undo", "--python", python).code == 0
    assert versions(python) == {"both": "1.0", "lib": "2.11", "second": "2.0"}


def test_when_nothing_works_it_says_what_it_tried_and_has_changed_nothing(index, install, run):
    pins = drifted(index)
    publish_dated(index, 100, module("wrong", "1.0", "from lib import never", ["lib"]))
    python = install(pins[1], "wrong==1.0")
    before = listing(python.parent.parent)
    result = run(*FIX, "--yes", "--", python, "-c", "import wrong")
    (entry,) = result.target()["applied"]
    assert (result.code, entry["outcome"]) == (1, "failed") and "nothing was changed" in entry["detail"]
    assert entry["notes"][0] == "Tried lib 2.4. The check fails in the same way." and tries(result) <= 12
    assert listing(python.parent.parent) == before and not (python.parent.parent / ".doctor").exists()


def test_a_missing_module_is_installed_only_where_metadata_names_it(index, install, run):
    named = module("app", "1.0", "import addon", ['addon>=1; extra == "more"'])
    index.publish(
        named, module("addon", "1.0"), module("loose", "1.0", "import squatted"), module("squatted", "1.0")
    )
    python = install("app==1.0", "loose==1.0")
    assert fixes(run(*FIX, "--", python, "-c", "import app")) == [("fixed", "Install addon 1.0.")]
    result = run(*FIX, "--yes", "--", python, "-c", "import loose")
    assert result.causes() == ["package-missing"] and "squatted" not in versions(python)


@pytest.mark.parametrize(
    "code",
    [
        "from lib import Clinet",
        "import lib; lib.Client().sise",
        "import lib; lib.Client(proxy=1)",
        "import lbi",
        "open('no-such-file')",
        "raise PermissionError('401 Client Error: Unauthorized')",
    ],
)
def test_the_persons_own_mistake_changes_nothing(index, install, run, code):
    python = install(*drifted(index))
    result = run(*FIX, "--yes", "--", python, "-c", code)
    assert (result.code, result.causes(), fixes(result)) == (1, [], []), result
    assert "No cause was found" in result.json["verdict"] and versions(python)["lib"] == "2.11"


def test_a_dry_run_tries_nothing(index, install, run):
    python = install(*drifted(index))
    result = run(*FIX, "--dry-run", "--", python, "-c", "import app.named")
    assert "Replace lib 2.11 with 1.1" in result.target()["applied"][0]["changes"]
    assert (result.code, tries(result), fixes(result)[0][0], versions(python)["lib"]) == (
        1,
        0,
        "planned",
        "2.11",
    )


def test_fix_repairs_what_the_smoke_command_finds(index, install, run):
    python = install(*drifted(index))
    flags = ["--python", python, "--json", "--smoke-command", "python -c 'import app; app.connect()'"]
    assert run("smoke", *flags).causes() == ["version-skew"]
    result = run("--fix", *flags)
    assert (result.code, fixes(result)) == (0, [("fixed", "Install lib 1.1.")]), result


def test_smoke_imports_what_was_asked_for_and_uses_the_stack(index, install, run):
    pins = drifted(index)
    publish_dated(
        index, 12, module("trainer", "1.0", "from lib import helper", ["lib", "jax"]), module("jax", "1.0")
    )
    index.publish(module("unrelated", "1.0", "raise SystemError"))
    python = install(pins[1], "trainer==1.0", "jax==1.0", "unrelated==1.0")
    result = run("--fix", "--json", "--python", python)
    assert (result.code, fixes(result)) == (0, [("fixed", "Install lib 1.1.")]), result
    assert result.target()["smoke"][0]["detail"] == "jax; trainer"


def test_a_package_that_needs_the_absent_gpu_is_skipped(index, install, run):
    index.publish(
        module("jax", "1.0"),
        module("trainer", "1.0", "raise RuntimeError('Found no NVIDIA driver')", ["jax"]),
    )
    result = run("smoke", "--json", "--gpu", "h100", "--python", install("trainer==1.0", "jax==1.0"))
    assert result.code == 0 and "skipped: trainer needs a GPU" in result.target()["smoke"][0]["detail"], (
        result
    )


def test_explain_names_both_versions_and_withholds_the_tick_until_a_run_has_shown_it(
    index, install, run, tmp_path
):
    python = install(*drifted(index))
    log = tmp_path / "log"
    log.write_bytes(subprocess.run([python, "-B", "-c", "import app.named"], capture_output=True).stderr)
    result = run("explain", log, "--python", python, "--json")
    (finding,) = result.target("log")["findings"]
    assert finding["summary"] == "app 1.0 uses lib.helper, which lib 2.11 lacks."
    assert "confirmed" not in finding and result.target()["status"] == "unknown"
    assert fixes(run("explain", log, "--python", python, "--json", "--fix")) == [
        ("fixed", "Install lib 1.1.")
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_search_leaves_nothing(index, install, variables, tmp_path, number):
    python = install(*drifted(index))
    check = "python -c \"import app, time; app.connect(); open('trying', 'w'); time.sleep(600)\""
    own = {name: value for name, value in variables.items() if value}
    command = [
        DOCTOR,
        "run",
        "--fix",
        "--smoke-command",
        check,
        "--",
        python,
        "-c",
        "import app; app.connect()",
    ]
    with subprocess.Popen(command, env=own, cwd=tmp_path, stdin=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "trying").exists)
        process.send_signal(number)
    wait_until(lambda: not list((tmp_path / "tmp").iterdir()))
    assert versions(python)["lib"] == "2.11"


def test_a_package_that_came_with_the_newer_provider_makes_way(index, install, run):
    publish_dated(index, 0, module("lib", "1.0", "helper = 1", ["hub<1"]), module("hub", "0.9"))
    publish_dated(index, 1, module("app", "1.0", "from lib import helper", ["lib"]))
    publish_dated(index, 50, module("lib", "2.0", "", ["hub>=1", "addon"]), module("hub", "1.0"))
    index.publish(module("addon", "1.0", "", ["hub"]), module("addon", "2.0", "", ["hub>=1"]))
    python = install("app==1.0", "lib==2.0", "hub==1.0", "addon==2.0")
    result = run(*FIX, "--", python, "-c", "import app")
    assert versions(python) == {"app": "1.0", "lib": "1.0", "hub": "0.9", "addon": "1.0"}, result


def test_the_search_reaches_an_old_major_version_behind_hundreds_of_series(index, install, run):
    releases = [module("lib", f"{major}.{minor}") for major in (1, 2) for minor in range(70)]
    publish_dated(index, 0, module("lib", "0.9", "old = 1"), *releases)
    python = install("lib==2.69")
    result = run(*FIX, "--", python, "-c", "from lib import old")
    assert (result.code, versions(python)["lib"]) == (0, "0.9"), result


def test_a_requirement_that_only_the_message_states_is_a_skew(index, install, run):
    # The last frame is as Cython gives it.
    check = """import lib
code = compile("raise ImportError('arrow requires Lib 2.0 or newer, found 1.0')", "arrow/core.pyx", "exec")
if lib.V < 2: exec(code.replace(co_name="init arrow.core"))"""
    publish_dated(index, 0, module("lib", "1.0", "V = 1"))
    publish_dated(index, 9, module("lib", "2.0", "V = 2"), module("arrow", "1.0", check))
    python = install("lib==1.0", "arrow")
    result = run(*FIX, "--", python, "-c", "import arrow")
    assert (result.code, versions(python)["lib"]) == (0, "2.0"), result
