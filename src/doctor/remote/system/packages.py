"""The installed packages, read from their metadata folders."""

from __future__ import annotations

import os
import re
import sys

from doctor.remote.runtime.facts import Facts, describe, list_folder, read_text, unknown
from doctor.remote.runtime.secrets import redact
from doctor.remote.system import native

_HEADER = re.compile(r"\n(Name|Version|Requires-Dist):(.*)")
_SEPARATORS = re.compile(r"[-_.]+")
_BLOCK = 2**14
_FAILURES, _LARGEST_FAILURES = "doctor-failures.toml", 2**18


def collect(facts: Facts) -> Facts:
    """In the order of sys.path, so the first package of a name is the one that Python imports."""
    locations: dict[str, str] = {}
    for entry in filter(None, sys.path):
        locations.setdefault(os.path.realpath(entry), native.slashed(entry))
    found = (in_folder(location, facts["unknowns"]) for location in locations.values())
    return {"packages": [package for each in found for package in each]}


def failure_records(facts: Facts) -> Facts:
    """The records of known failures that packages ship. They are read, and never imported."""
    found = {}
    for location in dict.fromkeys(package["location"] for package in facts["packages"]):
        for folder in filter(str.isidentifier, list_folder(location)):
            if (text := read_text(f"{location}/{folder}/{_FAILURES}", _LARGEST_FAILURES)) is not None:
                found[f"{folder}/{_FAILURES}"] = text
    return {"failure_records": found}


def in_folder(location: str, unknowns: list[Facts]) -> list[Facts]:
    if os.path.isdir(location) and not os.access(location, os.R_OK | os.X_OK):
        unknowns.append(unknown(f"The packages in {location}", "Permission denied."))
    records = (name for name in list_folder(location) if name.endswith((".dist-info", ".egg-info")))
    # pip leaves "~orch-2.8.0.dist-info" behind when it is interrupted.
    return [_package(location, record, unknowns) for record in records if not record.startswith(("~", "."))]


def find(facts: Facts, *names: str) -> Facts | None:
    return next((package for package in facts["packages"] if package["name"] in names), None)


def module_folder(name: str) -> str | None:
    """Where `import name` would look, editable installs included."""
    for finder in sys.meta_path:
        # setuptools' finder acts on some names by importing things, and a fix's by loading libraries.
        acts = type(finder).__name__ == "DistutilsMetaFinder" or hasattr(finder, "doctor_preloads")
        if acts or not hasattr(finder, "find_spec"):
            continue
        spec = finder.find_spec(name, None)
        if spec is not None and spec.submodule_search_locations and spec.origin:
            return native.slashed(os.path.dirname(spec.origin))
    return None


def normalized(name: str) -> str:
    return _SEPARATORS.sub("-", name).lower()


def name_of(record: str) -> str:
    return normalized(record.rpartition(".")[0].partition("-")[0])


def described(location: str, record: str, metadata: str | None = None) -> Facts:
    """`metadata` is where its METADATA file lies, if not in its place."""
    return _package(location, record, [], metadata)


def _package(location: str, record: str, unknowns: list[Facts], path: str | None = None) -> Facts:
    folder = os.path.join(location, record)
    version = record.rpartition(".")[0].partition("-")[2]
    package: Facts = {"name": name_of(record), "version": version.partition("-")[0], "requires": []}
    is_wheel = record.endswith(".dist-info")
    try:
        inside = os.path.join(folder, "METADATA" if is_wheel else "PKG-INFO")
        path = path or (inside if os.path.isdir(folder) else folder)
        headers = [(key, value.strip()) for key, value in _HEADER.findall("\n" + _header_block(path))]
        versions = [value for key, value in headers if key == "Version" and value]
        if not versions:
            raise ValueError(f"{path} is damaged: it names no version")
        package["version"] = versions[0]
        lines = (line for key, line in headers if key == "Requires-Dist")
        package["requires"] = [redact(line) if "://" in line else line for line in lines]
    except (OSError, ValueError) as error:
        fact = f"The requirements of {package['name']}"
        unknowns.append(unknown(fact, describe(error) + ".", package["name"], needed=False))
    origin = read_text(os.path.join(folder, "direct_url.json"), _BLOCK) or ""
    package.update(
        location=location,
        record=record,
        installer=(read_text(os.path.join(folder, "INSTALLER"), 64) or "").strip() or None,
        editable='"editable":true' in origin.replace(" ", "")
        or not (is_wheel or location.endswith("-packages")),
    )
    if address := re.search(r'"url": *"([^"]+)"', origin):
        commit = re.search(r'"commit_id": *"([^"]+)"', origin)
        folder_in_it = re.search(r'"subdirectory": *"([^"]+)"', origin)
        whole = f"git+{address[1]}@{commit[1]}" if commit else address[1]
        package["origin"] = redact(whole + (f"#subdirectory={folder_in_it[1]}" if folder_in_it else ""))
    return package


def _header_block(path: str) -> str:
    data = b""
    with open(path, "rb", buffering=0) as file:
        while len(data) < 2**21:
            block = file.read(_BLOCK)
            data += block
            if not block or b"\n\n" in data or b"\r\n\r\n" in data:
                break
    return data.partition(b"\n\n")[0].partition(b"\r\n\r\n")[0].decode("utf-8", "replace")
