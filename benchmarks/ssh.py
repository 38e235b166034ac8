"""How many round trips a scan over SSH takes, and how a fleet's scan compares with clush running the same probe.

    uv run python -m benchmarks.ssh [HOSTS]

The hosts are accounts of a real sshd on loopback, with a stand-in driver, so they share this machine's cores.
clush starts the probe bare: it asks no login shell for its variables, and it judges nothing.
"""

import asyncio
import json
import os
import shlex
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from doctor.remote.runtime.bootstrap import MARKER
from doctor.transport import payload
from doctor.transport.local import LocalTransport
from doctor.transport.probe_request import PROBE_ENTRY, request_for
from tests.support.driver import install_driver
from tests.support.real import real_environment
from tests.support.small import SmallEnvironment
from tests.support.sshd import Lab

DOCTOR, CLUSH = (str(Path(sys.executable).with_name(name)) for name in ("doctor", "clush"))
MOST_TIMES_CLUSH = 1.2
ROUND_TRIP_SECONDS = 0.5
REPEATS = 3
# The hosts take turns on the cores, which real ones do not.
DEADLINE = 600


def timed(lab: Lab, command: list[str], data: bytes = b"") -> tuple[float, str]:
    variables = {**os.environ, "PATH": lab.variables["PATH"]}
    started = time.monotonic()
    output = subprocess.run(command, input=data, env=variables, capture_output=True, check=True).stdout
    return time.monotonic() - started, output.decode()


def slow_link(port: int) -> int:
    """The port of a relay to `port` that delays each direction by half a round trip."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while block := await reader.read(2**20):
            loop.call_later(ROUND_TRIP_SECONDS / 2, writer.write, block)
        loop.call_later(ROUND_TRIP_SECONDS / 2, writer.close)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer), return_exceptions=True)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def one_host(lab: Lab, driver: dict[str, str]) -> bool:
    near = lab.host("near", driver)
    lab.alias("far", slow_link(near.port), f"User {near.user}")
    timed(lab, [DOCTOR, "snapshot", "--ssh", "near"])
    connections, commands = lab.logged("Accepted publickey"), lab.logged("Starting session")

    def round_trips(*command: str) -> float:
        def fastest(host: str) -> float:
            return min(timed(lab, [word.format(host) for word in command])[0] for _ in range(REPEATS))

        return (fastest("far") - fastest("near")) / ROUND_TRIP_SECONDS

    bare, scan = round_trips("ssh", "{}", "true"), round_trips(DOCTOR, "snapshot", "--ssh", "{}")
    print(f"One host: {connections} connection, {commands} command")
    print(
        f"  round trips on a slow link: `ssh HOST true` {bare:.1f}, a scan {scan:.1f}, so {scan - bare:.1f} more"
    )
    return (connections, commands, round(scan - bare) <= 1) == (1, 1, True)


def fleet(lab: Lab, count: int, driver: dict[str, str], title: str, environment: Path) -> bool:
    hosts = f"gpu[1-{count}]"
    bootstrap = payload.command(LocalTransport())[1:]
    probe = ["env", *(f"{name}={value}" for name, value in driver.items()), "/usr/bin/python3", *bootstrap]
    request = payload.pack(PROBE_ENTRY, request_for([str(environment)], DEADLINE))
    ours, theirs = [], []
    for _ in range(REPEATS):
        scan = [DOCTOR, "--json", "--ssh", hosts, "--python", str(environment), "--timeout", str(DEADLINE)]
        seconds, output = timed(lab, scan)
        assert sum(target["kind"] == "environment" for target in json.loads(output)["targets"]) == count
        ours.append(seconds)
        seconds, output = timed(
            lab, [CLUSH, "-f", "64", "-t", "150", "-w", hosts, shlex.join(probe)], request
        )
        assert output.count(MARKER) == count
        theirs.append(seconds)
    doctor, clush = statistics.median(ours), statistics.median(theirs)
    print(
        f"{count} hosts, {title}: doctor {doctor:.1f} s, clush {clush:.1f} s, {doctor / clush:.2f} times as long"
    )
    return doctor / clush <= MOST_TIMES_CLUSH


def main() -> int:
    count = int(sys.argv[1]) if sys.argv[1:] else 64
    with Lab() as lab:
        driver = install_driver(lab.folder / "driver", "h100")
        met = [one_host(lab, driver)]
        for number in range(1, count + 1):
            lab.host(f"gpu{number}", driver)
        small = SmallEnvironment(lab.folder / "small").add_torch().folder
        met.append(fleet(lab, count, driver, "a miniature torch", small))
        met.append(fleet(lab, count, driver, "vLLM 0.11.0", real_environment("vllm-0.11.0")))
    print("All goals are met." if all(met) else "A goal is missed.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
