"""Builds a small image on top of the person's own, from a Dockerfile that they can read and build again."""

import hashlib
import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from doctor.advice.installing import dockerfile_lines
from doctor.model.findings import Offer
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import Step
from doctor.model.text import printable
from doctor.places.docker import host_files
from doctor.places.docker.engine import Client
from doctor.places.docker.inspection import BASE_ID_LABEL, BASE_LABEL, labels_of
from doctor.repair.change import Change
from doctor.stack.context import CheckContext
from doctor.transport import payload

_BUILD_SECONDS = 4 * 3600


def name_for(reference: str, image: Document, offer: Offer, owner: str) -> str:
    """In the same repository, so that an engine that lacks it asks nobody else's. The tag is new for each fix."""
    base = labels_of(image).get(BASE_LABEL, reference).partition("@")[0]
    repository, _, tag = base.rpartition(":") if ":" in base.rpartition("/")[2] else (base, "", "latest")
    if repository == "sha256" or re.fullmatch(r"[0-9a-f]{12,64}", repository):
        repository, tag = "localhost/unnamed", "image"
    digest = hashlib.sha256(json.dumps([image["Id"], offer.steps, owner], default=str).encode()).hexdigest()
    return f"{repository}:{tag[:100]}-doctor-{digest[:8]}"


def dockerfile(reference: str, image: Document, summary: str, layout: dict[str, Any], python: str) -> str:
    """`layout` is what remote/agent/exporting.py gives."""
    labels, user = labels_of(image), (image.get("Config") or {}).get("User")
    origin = "# Written by doctor. The numbered folders beside it hold the new files."
    lines = [f"# {printable(summary)}", origin, f"FROM {reference}"]
    if layout["removed"]:
        start = json.dumps([python, *payload.script("remove_paths")])[:-1]
        removal = "RUN " + ", \\\n    ".join([start, *map(json.dumps, layout["removed"])]) + "]"
        lines += ["USER 0", removal, f"USER {user}"] if user else [removal]
    owner = "" if layout["owner"] == "0:0" else f"--chown={layout['owner']} "
    for number, destination in enumerate(layout["destinations"]):
        paths = [f"{number}/", posixpath.join(destination, "").replace("$", "\\$")]
        lines.append(f"COPY {owner}{json.dumps(paths)}")
    base = {BASE_LABEL: reference, BASE_ID_LABEL: image["Id"]}
    base |= {name: labels[name] for name in base if name in labels}
    lines.append("LABEL " + " \\\n    ".join(f"{name}={json.dumps(value)}" for name, value in base.items()))
    return "\n".join(lines) + "\n"


def build(client: Client, name: str, context: str, staged: str, text: str) -> None:
    """`staged` is CONTAINER:FOLDER, and becomes the folder `context` on the host."""
    host_files.call(client.host, "remove", path=context)
    client.run("cp", staged, context, seconds=_BUILD_SECONDS)
    host_files.call(client.host, "write", path=f"{context}/Dockerfile", text=text)
    # A builder that the person has selected with buildx may not see this engine's images.
    script = 'BUILDX_BUILDER=$("$0" context show 2>/dev/null) exec "$0" build --force-rm --tag "$1" "$2"'
    client.script(script, name, context, seconds=_BUILD_SECONDS, verb="build")


def printed_dockerfile(
    context: CheckContext, environment: Environment, steps: list[Step], changes: Sequence[Change] = ()
) -> list[str] | None:
    """The same fix on top of the container's image. None where it needs files that doctor makes."""
    container = context.machine.container
    resolutions = [change.resolution for change in changes if change.resolution]
    lines = dockerfile_lines(context, environment, steps, resolutions)
    if container is None or not lines:
        return None
    user = container.user
    return [f"FROM {container.image}", *(["USER 0", *lines, f"USER {user}"] if user else lines)]
