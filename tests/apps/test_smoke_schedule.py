"""Which parts of a smoke test run side by side."""

import threading

import pytest

from doctor.remote.smoke import schedule

PARTS = [
    {"module": module, "subject": "vllm" if module in ("entry_points", "loading") else ""}
    for module in ("imports", "entry_points", "kernel", "nvrtc", "inference", "loading", "vllm_run")
]


def scheduled(monkeypatch, **inputs):
    """The parts of each process, and the parts that ran while another process did."""
    monkeypatch.setattr(schedule, "at_once", lambda _: 4)
    processes, running, together, lock = [], set(), set(), threading.Lock()

    def run(parts):
        names = [part["module"] for part in parts]
        with lock:
            processes.append(names)
            together.update([*running, *names] if running else ())
            running.update(names)
        threading.Event().wait(0.1)
        with lock:
            running.difference_update(names)
        return names

    given = schedule.results(PARTS, {"modules": ["torch"], **inputs}, run)
    assert list(given) == [(part, part["module"]) for part in PARTS]
    return processes, together


def overlaps(monkeypatch, **inputs):
    return scheduled(monkeypatch, **inputs)[1]


def test_what_computes_on_a_gpu_runs_alone(monkeypatch):
    processes, together = scheduled(monkeypatch, why_cpu="", gpus_are_tight=False)
    assert together == {"imports", "nvrtc", "entry_points", "loading"}
    assert processes[2:] == [["kernel"], ["inference"], ["vllm_run"]]


def test_parts_that_begin_with_the_same_import_share_it(monkeypatch):
    processes, _ = scheduled(monkeypatch, why_cpu="there is none", gpus_are_tight=True)
    assert processes == [
        ["imports", "nvrtc", "inference"],
        ["entry_points", "loading"],
        ["kernel"],
        ["vllm_run"],
    ]


def test_on_a_gpu_with_little_room_everything_runs_alone(monkeypatch):
    assert not overlaps(monkeypatch, why_cpu="", gpus_are_tight=True)


@pytest.mark.parametrize(
    "memory", [{}, {"available_bytes": 2**31}, {"available_bytes": 2**40, "memory_bytes": 2**33}]
)
def test_with_little_memory_one_runs_at_a_time(memory):
    assert schedule.at_once(memory) == 1
