"""Hosts that let doctor in, and are not like the laptop."""

import glob
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment, Package
from doctor.remote.runtime.bootstrap import MARKER
from doctor.repair.wheels.resolving import Request, resolve
from doctor.transport.ssh import SshTransport
from tests.support.real import find_python, listing
from tests.support.small import SmallEnvironment

NOISE = f"echo 'Welcome! {{'; echo '{MARKER}{{}}'; echo warning >&2; printf 'no line end'\n"
# Each shell's file for a login or an interactive session, and how it sets a variable.
SHELLS = {
    "bash": (".bashrc", "case $- in *i*) export CUDA_HOME=/login;; esac"),
    "dash": (".profile", "export CUDA_HOME=/login"),
    "zsh": (".zshrc", "export CUDA_HOME=/login"),
    "tcsh": (".login", "setenv CUDA_HOME /login"),
    "fish": (".config/fish/config.fish", "status is-login; and set -x CUDA_HOME /login"),
}
WORDS = [
    "",
    "a b",
    "it's",
    '"$(touch ran)"',
    "`touch ran`",
    "\\",
    "\\\\'",
    "!!",
    "%s\\n",
    "a\nb",
    "é\udcff",
    "*",
    "~",
]


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        file.write(text)


@pytest.fixture
def without_system_python():
    """A command prefix that hides this machine's Pythons, in a mount namespace of its own."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    found = [*glob.glob("/usr/bin/python3*"), *glob.glob("/opt/*/bin/python3")]
    hide = "".join(f"mount --bind /dev/null {path}; " for path in set(map(os.path.realpath, found)))
    return ["unshare", "--mount", "sh", "-c", f'{hide}exec "$@"', "sh"]


@pytest.mark.real
@pytest.mark.parametrize("shell", SHELLS)
def test_any_noisy_login_shell_passes_words_data_and_its_variables(lab, monkeypatch, shell):
    (lab.folder / "banner").write_text("Authorised use only.\nPermission denied (to others).\n")
    home = lab.host("box", shell=shutil.which(shell), server=f"Banner {lab.folder}/banner").home
    for name in (".profile", ".bashrc", ".zshenv", ".config/fish/config.fish"):
        append(home / name, NOISE)
    append(home / ".cshrc", "echo noise\n")
    append(home / ".profile", "read answer; [ -z $BASH ] || . ~/.bashrc\n")
    append(home / SHELLS[shell][0], SHELLS[shell][1] + "\n")
    monkeypatch.setenv("PATH", lab.variables["PATH"])
    target, data = SshTransport("box"), bytes(range(256)) * 999
    try:
        script = 'printf "%s\\0" "$CUDA_HOME" "$@"; cat; echo own >&2; exit 7'
        with target.start(["sh", "-c", script, "sh", *WORDS]) as process:
            completed = process.finish(data)
    finally:
        target.connection.close()
    assert completed == (7, os.fsencode("\0".join(["/login", *WORDS, ""])) + data, "own\n")
    assert not (home / "ran").exists()


@pytest.mark.real
def test_login_scripts_that_misbehave_still_give_a_result(lab, run, small):
    scripts = {
        "exits": "exit 1",
        "switches": "exec /bin/dash",
        "multiplexes": "case $- in *i*) exec false;; esac; export TORCH_CUDA_ARCH_LIST=7.5",
        "daemonises": "sleep 3 &",
    }
    for name, script in scripts.items():
        append(lab.host(name).home / ".profile", script + "\n")
    result = run("--ssh", ",".join(scripts), "--python", small.add_torch(), "--gpu", "h100", "--json")
    assert result.json["verdict"] == "3 healthy; multiplexes: arch-list (warning)", result


@pytest.mark.real
def test_paths_stay_text(lab, run):
    home = lab.host("box", variables={"TORCH_CUDA_ARCH_LIST": "7.5"}).home
    name = """my 'env' "x" $(touch ran) `touch ran`;! COMMAND NAMED"""
    SmallEnvironment(home / name).add_torch()
    before = listing(home)
    arguments = ("--ssh", "box", "--python", f"~/{name}", "--json")
    result = run(*arguments, "--gpu", "h100", "--fix", "--only", "arch-list")
    assert (result.target()["name"], result.target()["applied"][0]["outcome"]) == (f"{home}/{name}", "fixed")
    assert run("undo", *arguments).target()["undone"]["run"] == "1"
    assert {path for path in listing(home) if ".doctor" not in path} == set(before)
    assert lab.logged("Accepted publickey") == 2


@pytest.mark.real
def test_a_read_only_home(lab, run):
    home = lab.host("box", unprivileged=True).home
    SmallEnvironment(home / "env", "/usr/bin/python3").add_torch(targets="sm_70")
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    before = listing(home)
    result = run("smoke", "--ssh", "box", "--python", "env", "--gpu", "h100", "--json")
    assert (result.causes(), result.target()["smoke"][0]["status"]) == (["missing-kernels"], "passed"), result
    assert listing(home) == before


@pytest.mark.real
def test_python_3_8_is_enough_and_less_is_said(lab, run, tmp_path, without_system_python):
    oldest, too_old = find_python("3.8"), find_python("3.7", "3.6")
    if not (oldest and too_old):
        pytest.skip("needs Python 3.8 and an older one")
    environment = SmallEnvironment(tmp_path / "env", oldest).add_torch()
    for name, python in (("oldest", oldest), ("too-old", too_old)):
        variables = {"PATH": f"{Path(python).parent}:{lab.path}", "TORCH_CUDA_ARCH_LIST": "7.5"}
        lab.host(name, variables, prefix=without_system_python)
    fixing = ("--python", environment, "--gpu", "h100", "--fix", "--only", "arch-list", "--json")
    assert run("--ssh", "oldest", *fixing).target()["applied"][0]["outcome"] == "fixed"
    assert "no Python 3.8 or later" in run("--ssh", "too-old").out
    # The named environment's own Python serves where there is no other.
    assert run("undo", "--ssh", "too-old", "--python", environment, "--json").target()["undone"]


@pytest.mark.real
def test_no_python(lab, run, without_system_python):
    lab.host("box", prefix=without_system_python)
    result = run("--ssh", "box")
    assert (result.code, "It has no Python 3.8 or later" in result.out) == (3, True), result


@pytest.mark.real
def test_what_one_host_lacks_does_not_stop_the_others(lab, run):
    SmallEnvironment(lab.host("a").home / "venv").add_torch()
    lab.host("b")
    result = run("--ssh", "a,b", "--python", "venv")
    assert (result.code, "1 healthy; b: no verdict" in result.out, "venv does not exist" in result.out) == (
        3,
        True,
        True,
    )
    alone = run("--ssh", "b", "--python", "venv")
    assert (alone.code, alone.err) == (2, "doctor: b: venv does not exist.\n")


@pytest.mark.real
def test_a_reply_is_only_data(lab, run, tmp_path):
    claims = {"id": "localhost", "kind": "image", "address": {"ssh": "-oProxyCommand=touch ran"}}
    replies = {
        "endless": ("cat /dev/zero", "sent more than 64 MiB"),
        "broken": (f"echo '{MARKER}{{'", "not valid JSON"),
        "misshapen": (f"""echo '{MARKER}{{"environments": 3}}'""", "damaged"),
        "refusing": (f"""printf '%s\\n' '{MARKER}{{"refused": "\\u001b[2Jno"}}'""", "no"),
        "lying": (f"echo '{MARKER}{json.dumps(claims | {'unreachable': 'Says who?'})}'", "Says who?"),
    }
    for name, (answer, _) in replies.items():
        shell = lab.folder / name
        shell.write_text(
            f"#!/bin/sh\necho \"$2\" | grep -o 'doctor-[0-9a-f]*' | head -n 1\n{answer}\ncat >/dev/null\n"
        )
        shell.chmod(0o755)
        lab.host(name, shell=shell)
    saved = run("snapshot", "--ssh", ",".join(replies))
    assert (saved.code, "\x1b" in saved.err, list(tmp_path.iterdir())) == (3, False, []), saved
    for machine in saved.json["machines"]:
        assert replies.pop(machine["id"])[1] in machine["unreachable"]
        assert (machine["kind"], machine["address"]["ssh"]) == ("host", machine["id"])
    assert not replies


def test_a_hosts_package_names_lead_nowhere_on_the_laptop(tmp_path):
    given = []

    def uv_pip(arguments):
        given.append(Path(arguments[arguments.index("-c") + 1]).read_text())

    names = [f"{tmp_path}/written", "x\n--index-url http://127.0.0.1:9\ny"]
    environment = Environment("env", "python", packages=[Package(name, "1+local") for name in names])
    resolve(environment, Request(["torch"]), uv_pip)
    assert (given, list(tmp_path.iterdir())) == ([""], [])
    for requirement in ("x @ git+file:///repo", "../project", "-e .", "x\n-e ."):
        with pytest.raises(DoctorError, match="not a package on an index"):
            resolve(environment, Request([requirement]), uv_pip)
