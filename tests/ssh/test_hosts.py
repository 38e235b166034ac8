"""Host expressions, hosts files and the config file. Nothing here connects."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.api import config
from doctor.model.errors import UsageError
from doctor.transport.host_ranges import expand, fold
from doctor.transport.ssh_connection import destination
from tests.support.command import doctor

GROUPS = {"train": ["gpu[1-3]"], "some": ["gpu9", "@train!gpu[2,9]"], "loop": ["@loop"], "bad": ["a;b[1]"]}
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "with a BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "from a web page": lambda text: text.replace(" ", "\xa0").encode(),
    "in Windows-1252": lambda text: f"# café\n{text}".encode("cp1252"),
}


@pytest.fixture(autouse=True)
def nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("DOCTOR_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("typed", "hosts"),
    [
        ("box", "box"),
        ("gpu[08-10]", "gpu08 gpu09 gpu10"),
        ("me@gpu[1-2].lab", "me@gpu1.lab me@gpu2.lab"),
        ("gpu[1-4]!gpu3", "gpu1 gpu2 gpu4"),
        ("a, b  c a", "a b c"),
        ("ssh://me@box:2222", "me@box:2222"),
        ("10.0.0.[1-2]", "10.0.0.1 10.0.0.2"),
        ("fe80::1%eth0,::1", "::1 fe80::1%eth0"),
        ("@train", "gpu1 gpu2 gpu3"),
        ("root@@train!gpu1", "root@gpu2 root@gpu3"),
        ("@some", "gpu1 gpu3 gpu9"),
    ],
)
def test_expressions(typed, hosts):
    assert sorted(expand([typed], GROUPS)) == hosts.split()


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("-oProxyCommand=x", "cannot start with `-`"),
        ("me@-x", "cannot start with `-`"),
        ("a,-b[1-2]", "cannot start with `-`"),
        ("$(reboot)", "not a host"),
        ("@`reboot`", "not a host"),
        ("@bad", "not a host"),
        ("box:99999", "not a host"),
        ("gpu[1-", "missing bracket"),
        ("gpu[9-1]", "cannot be read"),
        ("gpu[1-9999999999]", "more than"),
        ("r[1-999]n[1-999]", "more than"),
        ("gpu1!gpu1", "names no host"),
        ("@trian", "Did you mean train"),
        ("@loop", "contain each other"),
        ("@nothing:x", "no group source"),
        # The examples in ClusterShell's wheel are nobody's hosts.
        ("@gpu", "no group gpu"),
        (",", "not a host"),
    ],
)
def test_refused_expressions(typed, reason):
    with pytest.raises(UsageError, match=reason):
        expand([typed], GROUPS)


@given(st.text("ab01[]-,!&^*@: ", max_size=12))
def test_any_expression_gives_hosts_or_a_reason(typed):
    try:
        hosts = expand([typed], GROUPS)
    except UsageError as error:
        assert str(error)
    else:
        assert sorted(expand([fold(hosts)])) == sorted(hosts)


def test_ssh_takes_a_name_only_as_a_destination():
    assert destination("me@box:2222") == ["-p", "2222", "--", "me@box"]
    for arguments in (["--ssh", "-oProxyCommand=x"], ["--ssh=-oProxyCommand=x"]):
        result = doctor(*arguments)
        assert (result.code, "cannot start with `-`" in result.err) == (2, True), result


def test_clustershell_groups_and_slurm_partitions(tmp_path):
    (tmp_path / "groups.conf").write_text("[Main]\ndefault: site\n[site]\nmap: echo $GROUP[1-2]\n")
    sinfo = tmp_path / "sinfo"
    sinfo.write_text('#!/bin/sh\n[ "$*" = "-h -o %N -p a100" ] && echo "node[7-8]"\n')
    sinfo.chmod(0o755)
    (tmp_path / "empty.json").write_text('{"format": 1, "machines": [{"id": "a", "name": "a"}]}')
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    def first_host(group, **more):
        return doctor("--from", "empty.json", "--ssh", group, variables=variables | more).err

    assert "no host rack1" in first_host("@rack", CLUSTERSHELL_CFGDIR=tmp_path)
    assert "no host node7" in first_host("@sp:a100", CLUSTERSHELL_CFGDIR=tmp_path)
    assert "no host node7" in first_host("@slurmpart:a100")
    assert "could not be looked up" in first_host("@sp:h100")


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "hosts").write_bytes(saved("# rack 1\ngpu[1-2]  # new\n\n  box slots=8\n"))
    assert expand(config.read_hosts_file("hosts")) == ["gpu1", "gpu2", "box"]
    (tmp_path / "doctor.toml").write_bytes(saved('fanout = 8\n[hosts]\na = "x[1-2]"\nb = ["y"]\n'))
    settings = config.load()
    assert (settings.fanout, expand(["@all"], settings.hosts)) == (8, ["x1", "x2", "y"])


def test_a_projects_file_is_laid_over_the_persons(tmp_path, monkeypatch):
    (tmp_path / "config/doctor").mkdir(parents=True)
    (tmp_path / "config/doctor/doctor.toml").write_text('timeout = 5\nfanout = 2\n[hosts]\nmine = "a"\n')
    (tmp_path / "doctor.toml").write_text('fanout = 3\n[hosts]\nours = "b"\n')
    (tmp_path / "other.toml").write_text('hosts = ["c"]\n')
    monkeypatch.chdir(tmp_path / "config")
    settings = config.load()
    assert (settings.timeout, settings.fanout, expand(["@all"], settings.hosts)) == (5, 3, ["a", "b"])
    assert config.load("../other.toml") == config.Config({"all": ["c"]}, {}, {})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("hosts = [", "doctor.toml: Invalid"),
        ("fan_out = 3", "Did you mean fanout"),
        ("fanout = 0", "from 1 to"),
        ("timeout = true", "seconds"),
        ("[hosts]\na = [1]", "hosts in quotes"),
        ('ignore = ["arch-list"]', "should be a table"),
        ('[ignore]\narch-list = ""', "without a reason"),
        ('[ignore]\narch-lists = "x"', "arch-list"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, reason):
    (tmp_path / "doctor.toml").write_text(text)
    with pytest.raises(UsageError, match=reason):
        config.load()


def test_an_ignored_cause_is_shown_with_its_reason(small, tmp_path):
    arguments = ("--json", "--python", small.add_torch(targets="sm_70"), "--gpu", "h100")
    assert doctor(*arguments).causes() == ["missing-kernels"]
    (tmp_path / "doctor.toml").write_text('[ignore]\nmissing-kernels = "Only the CPU is used."\n')
    result = doctor(*arguments)
    assert result.code == 0
    assert any("Only the CPU is used." in item["why"] for item in result.target()["ruled_out"])
    assert "Only the CPU is used." in doctor(*arguments[1:]).out
