"""Asks uv which packages a project would install on a platform. Nothing is built, and no code of a package runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli
import tomlkit
from packaging import tags
from packaging.markers import Marker
from packaging.utils import canonicalize_name, parse_wheel_filename

from doctor.model.errors import DoctorError
from doctor.model.findings import Finding
from doctor.model.resolution import Variant
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine, Platform
from doctor.progress import Progress
from doctor.projects import locking
from doctor.projects.files.declared import Install
from doctor.projects.files.texts import linux
from doctor.projects.no_builds import refusing_python
from doctor.repair.change import StepContext
from doctor.repair.wheels import fetch
from doctor.repair.wheels.client import file_name
from doctor.repair.wheels.resolving import name_in, uv_settings
from doctor.stack.context import CheckContext
from doctor.transport.local import LocalTransport

_MOST_WITHOUT_WHEELS = 100
# Ubuntu 24.04's, for a system that is not known.
USUAL_GLIBC = "2.39"


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    # None where it has no wheel for the platform.
    url: str | None = None
    size: int | None = None
    uploaded: datetime | None = None
    # Without a wheel for the platform: the CPUs that it has some for.
    other_cpus: tuple[str, ...] = ()
    # The address that it comes from, where that is no index.
    source: str = ""

    @property
    def requirement(self) -> str:
        if self.source:
            return f"{self.name} @ {self.source}"
        return f"{self.name}=={self.version}" if self.version else self.name


@dataclass
class Resolver:
    python: str
    cpu: str
    glibc: str = USUAL_GLIBC
    progress: Progress = field(default_factory=Progress)
    # What each source package requires, where only its build can tell. Empty until it has been built.
    requires: dict[str, list[str]] = field(default_factory=dict)

    @property
    def step_context(self) -> StepContext:
        machine = Machine("", "", platform=Platform("Linux", self.cpu, glibc=self.glibc))
        environment = Environment("", "", self.python, machine=self.cpu)
        context = CheckContext(machine, machine)
        return StepContext(LocalTransport(), context, environment, Finding("error", ""), self.progress)

    def after(self, installs: list[Install]) -> dict[str, Pin]:
        """What is there after each has run, in the order in which it was installed."""
        pins: dict[str, Pin] = {}
        for install in installs:
            new = self.resolve(install, pins) if install.lines or install.lock else {}
            gone = {*(pins if install.is_exact else new), *map(canonicalize_name, install.removes)}
            pins = {name: pin for name, pin in pins.items() if name not in gone} | new
        return pins

    def resolve(self, install: Install, present: Mapping[str, Pin] | None = None) -> dict[str, Pin]:
        if lock := install.lock:
            return self._selected(locking.exported(lock), lock.file.parent, lock.extras)
        named = {line.name for line in install.lines} if install.upgrades else set()
        kept = {name: pin for name, pin in (present or {}).items() if name not in named}
        # A build from another index stays where it will do, though this install's indexes lack it.
        local = [f"{name} @ {pin.url}" for name, pin in kept.items() if "+" in pin.version and pin.url]
        try:
            return self._without_sources(install, kept, local)
        except fetch.UnresolvableError:
            if not local:
                raise
            return self._without_sources(install, kept, [])

    def has_wheel(self, requirement: str, install: Install | None = None) -> str | None:
        """The address of its wheel. `install` gives the indexes."""
        alone = Install.of([requirement], install, no_deps=True)
        alone.settings["no-build-package"] = [":all:"]
        try:
            return next((pin.url for pin in self._compile(alone).values()), None)
        except fetch.UnresolvableError:
            return None

    def _without_sources(
        self, install: Install, kept: dict[str, Pin], constraints: list[str]
    ) -> dict[str, Pin]:
        """A package with no file at all for this platform is left out, and so is one that cannot be fetched."""
        left_out: dict[str, Pin] = {}
        for _ in range(_MOST_WITHOUT_WHEELS):
            try:
                return self._compile(install, kept, constraints, list(left_out)) | left_out
            except fetch.UnresolvableError as error:
                said = " ".join(error.details.split())
                built = re.search(r"Failed to [\w ]*build `([\w.-]+)(?:==([^`]+)| @ ([^`]+))`", said)
                lacking = set(re.findall(r"Wheels are available for `([\w.-]+)", said)) - left_out.keys()
                if built and built[1] not in self.requires and not built[3]:
                    self.requires[built[1]] = []
                elif built and built[1] not in left_out:
                    left_out[built[1]] = Pin(built[1], built[2] or "", source=built[3] or "")
                elif lacking and "there is no version" not in said:
                    left_out[min(lacking)] = self._without_wheel(install, min(lacking), said)
                else:
                    raise
        raise DoctorError(f"More than {_MOST_WITHOUT_WHEELS} of its packages have no wheel.")

    def _without_wheel(self, install: Install, name: str, said: str) -> Pin:
        exact = re.search(rf"\b{re.escape(name)}==(\d[\w.+]*\w)", said)
        pin = Pin(name, exact[1] if exact else "")
        other = replace(self, cpu="x86_64" if self.cpu == "aarch64" else "aarch64")
        is_foreign = other.cpu in (other.has_wheel(pin.requirement, install) or "").rpartition("/")[2]
        is_foreign = is_foreign and not self.has_wheel(pin.requirement, install)
        return replace(pin, other_cpus=(other.cpu,)) if is_foreign else pin

    def _compile(
        self,
        install: Install,
        kept: Mapping[str, Pin] | None = None,
        constraints: Sequence[str] = (),
        left_out: Sequence[str] = (),
    ) -> dict[str, Pin]:
        unbuilt = [{"name": name, "requires-dist": lines} for name, lines in self.requires.items()]
        install = replace(install, settings=(settings := dict(install.settings)))
        settings["dependency-metadata"] = [*settings.get("dependency-metadata", []), *unbuilt]
        step_context, flags = replace(self.step_context, builder=refusing_python()), ["--no-build-isolation"]
        excluded = [*settings.pop("exclude-dependencies", []), *left_out]
        lists = {
            "constraints": [*constraints, *(str(each.requirement) for each in install.constraints)],
            "overrides": [str(each.requirement) for each in install.overrides],
            "excludes": [name_in(each) for each in excluded if re.fullmatch(r"\w[\w.-]*", each)],
        }
        wanted = [str(line.requirement) for line in install.lines if line.name not in left_out]
        preferred = [str(line.requirement) for line in install.preferred]
        preferred += [f"{pin.name}=={pin.version}" for pin in (kept or {}).values() if pin.version]
        with TemporaryDirectory(prefix="doctor-") as name:
            folder = Path(name)
            for flag, lines in lists.items():
                if lines:
                    (folder / f"{flag}.txt").write_text("\n".join(lines), "utf-8")
                    flags.append(f"--{flag}={flag}.txt")

            def compile_to(output: str, requirements: list[str], *more: str) -> str:
                arguments = ["compile", "pyproject.toml", "-o", output, "--no-header", *flags, *more]
                return uv_pip(step_context, folder, install, arguments, requirements)

            more = ["--no-deps"] if install.no_deps else []
            if preferred:
                # uv keeps the versions that it finds in its output file wherever it can.
                (folder / "kept.txt").write_text("\n".join(preferred))
                wanted, more = re.findall(r"(?m)^\w.*", compile_to("kept.txt", wanted, *more)), ["--no-deps"]
                # Each version is chosen now, and an override would set it free again.
                flags = [flag for flag in flags if not flag.startswith("--overrides")]
            return self._selected(tomli.loads(compile_to("pylock.toml", wanted, *more)), folder)

    def _selected(self, lock: dict[str, Any], folder: Path, extras: Sequence[str] = ()) -> dict[str, Pin]:
        ranks = {tag: rank for rank, tag in enumerate(self._tags())}
        environment = linux(self.python, self.cpu)
        environment |= {
            "dependency_groups": frozenset(lock.get("default-groups", ())),
            "extras": frozenset(extras),
        }
        pins: dict[str, Pin] = {}
        try:
            for package in lock.get("packages", []):
                if "marker" in package and not Marker(package["marker"]).evaluate(environment, "lock_file"):
                    continue
                name, found, source = canonicalize_name(package["name"]), [], _source(package, folder)
                files = [*package.get("wheels", []), *filter(None, [package.get("archive")])]
                for file in files:
                    url = _address(file, folder)
                    if (filename := file_name(url)).endswith(".whl"):
                        _, version, _, own = parse_wheel_filename(filename)
                        pin = Pin(
                            name, str(version), url, file.get("size"), file.get("upload-time"), source=source
                        )
                        found += [(ranks[tag], pin) for tag in own if tag in ranks]
                cpus = {cpu for cpu in ("x86_64", "aarch64") if re.search(f"linux[^/]*{cpu}", str(files))}
                others = () if self.cpu in cpus else tuple(cpus)
                uploaded = package.get("sdist", {}).get("upload-time")
                none = Pin(name, package.get("version", ""), None, None, uploaded, others, source)
                pins[name] = min(found, key=lambda pair: pair[0])[1] if found else none
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DoctorError(f"The lock is damaged: {str(error).splitlines()[0]}.") from None
        return pins

    def _tags(self) -> Iterator[tags.Tag]:
        minors = range(int(self.glibc.split(".")[1]), 4, -1)
        systems = [
            *(f"manylinux_2_{minor}" for minor in minors),
            "manylinux2014",
            "manylinux2010",
            "manylinux1",
        ]
        platforms = [f"{system}_{self.cpu}" for system in (*systems, "linux")]
        major, minor = map(int, self.python.split(".")[:2])
        yield from tags.cpython_tags((major, minor), [f"cp{major}{minor}"], platforms)
        yield from tags.compatible_tags((major, minor), f"cp{major}{minor}", platforms)


def resolver_for(context: CheckContext, environment: Environment, progress: Progress) -> Resolver:
    glibc = context.machine.platform.glibc or USUAL_GLIBC
    return Resolver(environment.python_version, environment.machine, glibc, progress)


def with_variants(requirements: list[str], variants: Sequence[Variant]) -> Install:
    return Install.of(requirements, Install(settings=uv_settings(variants, set(map(name_in, requirements)))))


def uv_pip(at: StepContext, folder: Path, install: Install, arguments: list[str], wanted: list[str]) -> str:
    """Runs it in the folder, whose pyproject.toml it fills with what is wanted and this install's settings."""
    settings, flags, variables = _for_uv(install)
    project = {"name": "doctor-project", "version": "0", "dependencies": wanted}
    (folder / "pyproject.toml").write_text(
        tomlkit.dumps({"project": project, "tool": {"uv": settings}}), "utf-8"
    )
    arguments = [arguments[0], f"--directory={folder}", *flags, *arguments[1:]]
    return fetch.run_uv(at, arguments, fetch.DOWNLOAD_SECONDS, variables=variables)


def _for_uv(install: Install) -> tuple[dict[str, Any], list[str], dict[str, str]]:
    """As [tool.uv], flags and variables. A project's indexes come before the person's, and may hold a password."""
    settings = {key: value for key, value in install.settings.items() if value}
    backend = settings.pop("torch-backend", "auto")
    # `auto` would look at this machine's driver.
    flags = [f"--torch-backend={backend}"] if backend != "auto" else []
    # uv reads no settings from this folder under UV_NO_CONFIG or UV_CONFIG_FILE, and always its flags.
    flags += [
        f"--{key}={settings[key]}" for key in ("exclude-newer", "prerelease", "resolution") if key in settings
    ]
    flags += [f"--only-binary={name}" for name in settings.pop("no-build-package", [])]
    for name, day in settings.get("exclude-newer-package", {}).items():
        flags.append(f"--exclude-newer-package={name}={day or 'false'}")
    variables, extras, is_dated = {}, [], "exclude-newer" in settings
    for index in install.indexes:
        kind, needs_table = index.kind, index.name or index.is_flat
        if kind == "links":
            flags.append(f"--find-links={index.url}")
        elif needs_table or kind == "explicit" or (kind == "extra" and is_dated):
            settings.setdefault("index-strategy", "unsafe-best-match")
            table = {"url": index.url, "explicit": kind == "explicit", "default": kind == "default"}
            # Few indexes but PyPI give upload times.
            table |= {"exclude-newer": False} if is_dated and kind != "default" else {}
            table |= {"name": index.name} if index.name else {}
            table |= {"format": "flat"} if index.is_flat else {}
            settings["index"] = [*settings.get("index", []), table]
        elif kind == "extra":
            extras.append(index.url)
        if kind == "default":
            variables = {"UV_DEFAULT_INDEX": "" if needs_table else index.url, "UV_INDEX_URL": ""}
    if extras:
        # pip takes the best version from any index.
        strategy = settings.get("index-strategy", "unsafe-best-match")
        variables |= {"UV_INDEX": " ".join(extras), "UV_INDEX_STRATEGY": strategy}
    return settings, flags, variables


def _address(file: dict[str, Any], folder: Path) -> str:
    return str(file.get("url") or (folder / file["path"]).resolve().as_uri())


def _source(package: dict[str, Any], folder: Path) -> str:
    own = package.get("vcs") or package.get("archive") or package.get("directory")
    if own is None:
        return ""
    address = f"git+{own['url']}@{own['commit-id']}" if "vcs" in package else _address(own, folder)
    return address + (f"#subdirectory={own['subdirectory']}" if "subdirectory" in own else "")
