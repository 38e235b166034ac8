"""Fetches a source package, and reads what its build needs. None of its code runs."""

import hashlib
import json
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from doctor.model.errors import DoctorError
from doctor.repair.change import StepContext
from doctor.repair.wheels import fetch
from doctor.repair.wheels.client import Client, file_name, local_path
from doctor.repair.wheels.resolving import parsed_version
from doctor.transport.base import Process

_BUILD_FILES = ("setup.py", "CMakeLists.txt")
_LARGEST_HASHED = 2**23


@dataclass(frozen=True)
class SourcePackage:
    # Empty where only its build can tell.
    name: str
    # A folder, a git address or an archive. Empty for the index's release `version`.
    location: str = ""
    version: str = ""
    # The releases of which a prebuilt wheel will do, such as `>=2.7`.
    versions: str = ""
    is_editable: bool = False
    # A project's own, which come before the person's.
    indexes: tuple[str, ...] = ()

    def __str__(self) -> str:
        last = re.sub(
            r"(\.git)?/?([@#].*)?$", "", urlsplit(self.location).path.rstrip("/").rpartition("/")[2]
        )
        return f"{self.name} {self.version}".strip() or last


@dataclass
class Tree:
    folder: Path
    # What direct_url.json says of it. None for the index's.
    origin: dict[str, Any] | None = None

    @cached_property
    def build_code(self) -> str:
        files = (self.folder / name for name in _BUILD_FILES)
        return "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())

    @cached_property
    def build_system(self) -> dict[str, Any]:
        file = self.folder / "pyproject.toml"
        try:
            return dict(tomli.loads(file.read_text("utf-8-sig"))["build-system"])
        except (FileNotFoundError, KeyError):
            return {}
        except (TypeError, ValueError) as error:
            raise DoctorError(f"Its pyproject.toml is not valid: {error}.") from None

    @property
    def build_requirements(self) -> list[str]:
        try:
            return [str(Requirement(line)) for line in self.build_system.get("requires", [])]
        except (InvalidRequirement, TypeError) as error:
            raise DoctorError(f"Its pyproject.toml is not valid: {str(error).splitlines()[0]}.") from None

    @property
    def extends_torch(self) -> bool:
        return bool(re.search(r"cpp_extension|find_package\(\s*Torch", self.build_code))

    @cached_property
    def has_cuda(self) -> bool:
        return any(path.suffix == ".cu" for path in self.files())

    @property
    def builds_cuda(self) -> bool:
        is_named = re.search(r"CUDAExtension|(?:LANGUAGES|enable_language)[^)]*CUDA", self.build_code)
        return bool(is_named) and self.has_cuda

    def digest(self) -> str | None:
        """Of all that decides what it builds. None where its build reaches outside its folder."""
        if re.search(r"""["'/]\.\.["'/]|parent\.parent|parents\[[1-9]""", self.build_code):
            return None
        names = (name for name in os.environ if name.isupper() and name != "PATH")
        read = {name: os.environ[name] for name in names if re.search(f"[\"']{name}[\"']", self.build_code)}
        inputs = json.dumps([read, (self.origin or {}).get("vcs_info")], sort_keys=True)
        digest = hashlib.sha256(inputs.encode())
        for path in self.files():
            if path.is_dir():
                return None
            size = path.stat().st_size if path.is_file() else 0
            digest.update(os.fsencode(f"\0{path.relative_to(self.folder)}\0{size}\0"))
            digest.update(path.read_bytes() if 0 < size <= _LARGEST_HASHED else b"")
        return digest.hexdigest()

    def libraries(self) -> dict[Path, int]:
        """With the time of each."""
        return {path: path.lstat().st_mtime_ns for path in self.files() if path.suffix == ".so"}

    def files(self) -> Iterator[Path]:
        """With each link to a folder, and without environments and what builds leave."""
        for top, folders, names in os.walk(self.folder):
            folders[:] = sorted(
                name
                for name in folders
                if not re.fullmatch(r"\..*|build|dist|__pycache__|.*\.egg-info", name)
                and not os.path.exists(f"{top}/{name}/pyvenv.cfg")
            )
            links = [name for name in folders if os.path.islink(f"{top}/{name}")]
            yield from (Path(top, name) for name in sorted(names + links))


@contextmanager
def left_as_it_was(folder: Path) -> Iterator[None]:
    """setuptools leaves its work in the folder that it builds."""
    patterns = ("*.egg-info", "*/*.egg-info", "build", ".eggs")

    def leavings() -> set[Path]:
        return {path for each in patterns for path in folder.glob(each)}

    before = leavings()
    try:
        yield
    finally:
        for path in leavings() - before:
            shutil.rmtree(path, ignore_errors=True)


def fetch_source(step_context: StepContext, source: SourcePackage, scratch: Path) -> Tree:
    """A folder is used where it lies. Anything else is put in `scratch`."""
    if source.location.startswith("/") and os.path.isdir(source.location):
        folder = Path(source.location)
        return Tree(folder, {"url": folder.as_uri(), "dir_info": {"editable": source.is_editable}})
    step_context.progress.step(f"Fetching the source of {source}")
    address, _, fragment = (source.location or _on_index(step_context, source)).partition("#")
    options = {key: values[0] for key, values in parse_qs(fragment).items()}
    if address.startswith("git+"):
        tree = _cloned(step_context, address.removeprefix("git+"), scratch / "source")
    else:
        url = Path(address).as_uri() if address.startswith("/") else address
        file = download(step_context, source, f"{url}#sha256={options.get('sha256', '')}", scratch)
        tree = Tree(_unpacked(file, scratch))
        tree.origin = {"url": _without_login(url), "archive_info": {}} if source.location else None
    if tree.origin and "subdirectory" in options:
        inner = options["subdirectory"]
        return Tree(tree.folder / inner, tree.origin | {"subdirectory": inner})
    return tree


def releases(step_context: StepContext, source: SourcePackage) -> dict[Version, str]:
    """The address of each source archive, on the first index that has the package."""
    for index in (*source.indexes, *fetch.settings_for(step_context).indexes):
        found = {}
        for address in _client(source).links(f"{index.rstrip('/')}/{source.name}/"):
            with suppress(InvalidSdistFilename):
                found[parse_sdist_filename(file_name(address))[1]] = address
        if found:
            return found
    return {}


def _client(source: SourcePackage) -> Client:
    return Client(("", index) for index in source.indexes)


def _on_index(step_context: StepContext, source: SourcePackage) -> str:
    found, version = releases(step_context, source), parsed_version(source.version)
    if version not in found:
        raise DoctorError(f"The index has no source of {source}.")
    return found[version]


def _cloned(step_context: StepContext, address: str, folder: Path) -> Tree:
    parts = urlsplit(address)
    path, _, revision = parts.path.partition("@")
    url = f"{parts.scheme}://{parts.netloc}{path}"

    def git(*arguments: str) -> str:
        variables = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        command = ["git", "-C", str(folder), *arguments]
        with Process("git", command, variables, on_wait=step_context.progress.checkpoint) as process:
            done = process.finish(seconds=fetch.DOWNLOAD_SECONDS)
        if done.status:
            said = re.search(r"(?m)^(?:fatal|error): (.*)", done.errors)
            raise DoctorError(
                f"git could not fetch {_without_login(url)}: {said[1] if said else done.last_error}"
            )
        return done.output.decode().strip()

    if not shutil.which("git"):
        raise DoctorError("A git address needs git, which is not installed.")
    folder.mkdir()
    git("clone", "--quiet", "--filter=blob:none", "--", url, ".")
    if revision.startswith("refs/"):
        git("fetch", "--quiet", "origin", revision)
        revision = "FETCH_HEAD"
    git("checkout", "--quiet", revision.lstrip("-") or "HEAD", "--")
    git("submodule", "update", "--quiet", "--init", "--recursive", "--depth=1")
    info = {"vcs": "git", "commit_id": git("rev-parse", "HEAD")}
    return Tree(folder, {"url": _without_login(url), "vcs_info": info})


def download(step_context: StepContext, source: SourcePackage, address: str, folder: Path) -> Path:
    url, _, sha256 = address.partition("#sha256=")
    file = folder / Path(file_name(url)).name
    if url.startswith("file:"):
        shutil.copyfile(local_path(url), file)
    else:
        with _client(source).get(url, {}) as answer, file.open("wb") as output:
            if not answer.is_success:
                raise DoctorError(f"{urlsplit(url).hostname} answers {answer.status_code} for {file.name}.")
            for block in answer.iter_bytes(2**20):
                step_context.progress.checkpoint()
                output.write(block)
    with file.open("rb") as content:
        if sha256 and hashlib.file_digest(content, "sha256").hexdigest() != sha256:
            raise DoctorError(f"{file.name} does not have the hash that its address gives.")
    return file


def _unpacked(file: Path, scratch: Path) -> Path:
    try:
        if zipfile.is_zipfile(file):
            shutil.unpack_archive(file, scratch / "source", "zip")
        else:
            with tarfile.open(file) as archive:
                archive.extractall(scratch / "source", filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError):
        raise DoctorError(f"{file.name} is damaged, or is not a source archive.") from None
    top = list((scratch / "source").iterdir())
    return top[0] if len(top) == 1 and top[0].is_dir() else scratch / "source"


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url) if url.startswith("http") else url
