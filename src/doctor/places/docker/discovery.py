"""Chooses among an engine's containers and images, and gathers all that is known of each."""

from collections.abc import Sequence
from dataclasses import replace

from doctor.model.errors import UsageError
from doctor.model.findings import Unknown
from doctor.model.options import Selection
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.machine import Machine
from doctor.model.text import did_you_mean
from doctor.places.docker import inspection
from doctor.places.docker.engine import Client
from doctor.places.docker.handle import Handle
from doctor.places.docker.inspection import labels_of
from doctor.places.docker.log import read_log
from doctor.places.docker.probing import Prober
from doctor.places.provider import OnMachine
from doctor.transport.container import NO_PYTHON, OWN_LABEL


def find_and_probe(
    client: Client, ids: Sequence[str], host: Machine, selection: Selection, on_machine: OnMachine
) -> list[Machine]:
    names_containers = selection.named("container") or selection.named("compose")
    documents = client.inspect("container", ids if names_containers or not selection.named("image") else [])
    documents = [d for d in documents if OWN_LABEL not in labels_of(d) and d["State"]["Status"] != "removing"]
    documents.sort(key=lambda document: document["Name"])
    chosen = [_named(documents, name) for name in selection.named("container")]
    handles = inspection.of_containers(client, host, chosen if selection.names_inner_places else documents)
    handles += [image_handle(client, host, name) for name in selection.named("image")]
    for handle in handles:
        handle.facts.named = selection.names_inner_places
    if files := selection.named("compose"):
        from doctor.places.docker.services import services_in

        handles += services_in(client, host, files, selection.named("service"), documents)
    handles = list({handle.machine.id: handle for handle in handles}.values())
    listed: set[str] = set()

    def on_done(handle: Handle) -> None:
        facts = handle.facts
        if facts.service:
            from doctor.places.docker.services import annotate

            annotate(handle)
        if not facts.named and (not _is_of_interest(handle) or _has_gone(handle)):
            return
        if handle.machine.unreachable == NO_PYTHON and not selection.names_inner_places:
            unknown = Unknown("Whether its own programs suit the GPU", NO_PYTHON, needed=False)
            handle.machine = replace(handle.machine, unreachable=None, unknowns=[unknown])
        if facts.id:
            read_log(handle, host, selection.seconds)
        listed.add(handle.machine.id)
        on_machine(handle.machine)

    Prober(host, selection.pythons, selection.seconds, selection.programs).probe_all(handles, on_done)
    return [handle.machine for handle in handles if handle.machine.id in listed]


def image_handle(client: Client, host: Machine, name: str) -> Handle:
    image = client.image(name)
    if image is None:
        pull = f"{client.program} pull {name}"
        raise UsageError(f"There is no image {name} on {host.name}. Build it, or run `{pull}`.")
    return inspection.of_image(client, host, name, image)


def _named(documents: Sequence[Document], name: str) -> Document:
    by_name = {document["Name"].lstrip("/"): document for document in documents}
    found = [d for own, d in by_name.items() if own == name.lstrip("/")]
    found = found or [d for d in documents if (service := inspection.service_of(d)) and service.name == name]
    found = found or [document for document in documents if document["Id"].startswith(name)]
    if len(found) > 1:
        names = ", ".join(document["Name"].lstrip("/") for document in found)
        raise UsageError(f"{name} could be any of the containers {names}.")
    if not found:
        raise UsageError(f"There is no container {name}. {did_you_mean(name, by_name)}".strip())
    return found[0]


def _is_of_interest(handle: Handle) -> bool:
    machine, facts = handle.machine, handle.facts
    if not facts.image_id or (facts.service and facts.service.has_runs_to_undo):
        return True
    if machine.unreachable == NO_PYTHON:
        return facts.grant is not None
    made_for_cuda = "NVIDIA_REQUIRE_CUDA" in facts.variables
    unread = machine.unreachable or any(unknown.needed for unknown in machine.unknowns)
    return bool(facts.grant or machine.environments or machine.programs or (made_for_cuda and unread))


def _has_gone(handle: Handle) -> bool:
    """A container that was removed during the scan is nothing to report."""
    troubled = handle.machine.unreachable or handle.machine.unknowns
    return bool(troubled and handle.facts.id) and not handle.client.inspect("container", [handle.facts.id])
