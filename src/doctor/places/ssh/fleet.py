"""Scans many hosts on ClusterShell's engine. Nothing that goes wrong on one host is raised."""

import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

from doctor.model.address import Address
from doctor.model.errors import DoctorError, UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine
from doctor.model.snapshot.pool import Pool
from doctor.places.provider import OnMachine
from doctor.places.scanning import lacking, scan_inside
from doctor.transport.fan_out import fan_out
from doctor.transport.probe_request import PROBE_ENTRY, host_request
from doctor.transport.probing import with_facts
from doctor.transport.ssh import ssh_transport
from doctor.transport.sweep import Question, sweep
from doctor.transport.topology import route_to

# Each open connection is an ssh process. In a larger fleet, a host is connected again when it is needed again.
_KEPT_CONNECTIONS = 256


class FleetScan:
    def __init__(
        self, names: list[str], selection: Selection, on_machine: OnMachine, connect_seconds: float
    ) -> None:
        self._selection, self._on_machine = selection, on_machine
        request = host_request(selection, asks_engine=True)
        self._question = Question(PROBE_ENTRY, request, connect_seconds, selection.fanout)
        self._machines: dict[str, list[Machine]] = {name: [] for name in names}
        self._pool = Pool(strict=True)
        self._kept = set(names[:_KEPT_CONNECTIONS])
        self._threads: list[threading.Thread] = []
        self._turns = threading.Semaphore(selection.fanout)

    def run(self) -> list[Machine]:
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in self._machines:
            route = route_to(name)
            ssh_transport(name).is_behind_gateway = bool(route)
            groups[(name.rpartition("@")[0], *route[0]) if route else ()].append(name)
        # A task of its own for each group keeps a gateway that fails from ending the others.
        fan_out(lambda group: self._sweep(*group), list(groups.items()), len(groups))
        for thread in self._threads:
            thread.join()
        return [machine for machines in self._machines.values() for machine in machines]

    def _sweep(self, gateways: tuple[str, ...], names: list[str]) -> None:
        if gateways:
            from doctor.transport.gateways import sweep_behind

            sweep_behind(names, self._question, self._hear)
        else:
            sweep(names, self._question, self._hear)

    def _hear(self, name: str, reply: Any) -> None:
        """What needs more commands on the host goes on beside the engine, which must not wait."""
        is_done = isinstance(reply, DoctorError) or (
            isinstance(reply, dict)
            and "refused" not in reply
            and not self._selection.names_inner_places
            and (self._selection.names_a_place or reply.get("has_containers") is False)
        )
        if is_done:
            self._complete(name, reply)
        else:
            thread = threading.Thread(target=self._complete_in_turn, args=(name, reply), daemon=True)
            self._threads.append(thread)
            thread.start()

    def _complete_in_turn(self, name: str, reply: Any) -> None:
        with self._turns:
            self._complete(name, reply)

    def _complete(self, name: str, reply: Any) -> None:
        transport, host = ssh_transport(name), Machine(name, name, address=Address().inside("ssh", name))
        try:
            if isinstance(reply, DoctorError):
                raise reply
            probed = with_facts(host, self._pool.share(reply))
            self._machines[name] = scan_inside(transport, probed, self._selection, self._on_machine)
            return
        except UsageError as error:
            host = lacking(transport, host, self._selection, str(error))
        except DoctorError as error:
            host = replace(host, unreachable=str(error))
        except Exception as error:
            host = replace(host, unreachable=f"doctor cannot read its reply: {error!r}.")
        finally:
            if name not in self._kept:
                transport.connection.close()
        self._machines[name] = [host]
        self._on_machine(host)
