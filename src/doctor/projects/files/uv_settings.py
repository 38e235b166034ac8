"""uv's settings, from uv.toml or [tool.uv], and the workspace that a project belongs to."""

import os
from glob import glob
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from doctor.model.errors import UsageError
from doctor.projects.files.declared import Index, IndexKind, Install
from doctor.projects.files.requirements import RequirementsReader, inside
from doctor.projects.files.texts import Files, joined

# These choose versions, and name no program and no path.
RESOLVER_KEYS = (
    "index-strategy", "prerelease", "resolution", "exclude-newer", "exclude-newer-package", "no-index",
    "exclude-dependencies", "dependency-metadata", "allow-insecure-host", "torch-backend",
)  # fmt: skip
INDEX_KEYS: dict[str, IndexKind] = {"index-url": "default", "extra-index-url": "extra", "find-links": "links"}
LIMIT_KEYS = {"constraint-dependencies": "constraints", "override-dependencies": "overrides"}
# These describe the project. They are read with its dependencies.
PROJECT_KEYS = (
    "index", "sources", "workspace", "package", "dev-dependencies", "default-groups", "dependency-groups", "conflicts",
    "environments", "required-environments", "fork-strategy", "build-constraint-dependencies",
)  # fmt: skip
# These say how to download, build and install, and not what.
_HARMLESS = (
    "pip", "managed", "required-version", "cache-dir", "cache-keys", "no-cache", "compile-bytecode", "link-mode",
    "native-tls", "system-certs", "keyring-provider", "offline", "preview", "preview-features", "build-backend",
    "no-build", "no-binary", "only-binary", "add-bounds", "system", "break-system-packages", "publish-url",
    "no-build-isolation", "check-url", "trusted-publishing", "universal", "generate-hashes", "output-file",
)  # fmt: skip
_HARMLESS_BEGINNINGS = (
    "python",
    "concurrent-",
    "extra-build-",
    "config-settings",
    "no-build-",
    "no-binary-",
    "emit-",
)


def own_table(files: Files, folder: Path) -> dict[str, Any]:
    table: dict[str, Any] = files.table(folder / "pyproject.toml").get("tool", {}).get("uv", {})
    return table


def workspace_root(files: Files, folder: Path) -> Path:
    """The folder itself, unless it is a member of a workspace above it."""
    above = folder
    if "workspace" not in own_table(files, folder):
        for _ in folder.resolve().parents:
            above = joined(above, "..")
            if (above / "pyproject.toml").is_file():
                try:
                    return above if any(map(folder.samefile, members(files, above).values())) else folder
                except UsageError:
                    break
    return folder


def members(files: Files, root: Path) -> dict[str, Path]:
    """The folder of each package of a workspace, by its name."""
    workspace = own_table(files, root).get("workspace", {})
    excluded = {path for pattern in workspace.get("exclude", []) for path in _matching(root, pattern)}
    folders = [path for pattern in workspace.get("members", []) for path in _matching(root, pattern)]
    names = (
        (files.table(each / "pyproject.toml").get("project", {}).get("name"), each)
        for each in (root, *folders)
    )
    return {canonicalize_name(name): each for name, each in names if name and each not in excluded}


def _matching(root: Path, pattern: str) -> list[Path]:
    return sorted(joined(root, name) for name in glob(pattern, root_dir=root) if (root / name).is_dir())


def add_settings(files: Files, root: Path, install: Install, is_uv_pip: bool = False) -> None:
    """uv.toml takes the place of [tool.uv], except for what describes the project."""
    project, own = root / "pyproject.toml", root / "uv.toml"
    table, reader = own_table(files, root), RequirementsReader(files, install, inside(root))
    entries = {
        key: (project, table[key]) for key in table if not own.is_file() or key.endswith("-dependencies")
    }
    entries |= {key: (own, value) for key, value in files.table(own).items()}
    if is_uv_pip and "pip" in entries:
        entries |= {key: (entries["pip"][0], value) for key, value in entries["pip"][1].items()}
    install.settings.setdefault("index-strategy", "first-index")
    for key, (path, value) in entries.items():
        at = files.find(path, key)
        if key in RESOLVER_KEYS:
            install.settings[key] = value
        elif key in INDEX_KEYS:
            for url in [value] if isinstance(value, str) else value:
                install.indexes.append(Index(INDEX_KEYS[key], _address(root, url)))
        elif key == "index":
            add_indexes(path.parent, value, install)
        elif key in LIMIT_KEYS:
            for written in value:
                if isinstance(written, str) and not written.startswith("-"):
                    reader.add(written, files.find(path, key, value=written), LIMIT_KEYS[key])
                else:
                    install.pass_over(at, f"An entry of {key} is not a plain requirement.")
        elif key not in (*PROJECT_KEYS, *_HARMLESS) and not key.startswith(_HARMLESS_BEGINNINGS):
            install.pass_over(at, f"doctor does not know uv's setting {key}.")


def add_indexes(folder: Path, tables: list[dict[str, Any]], install: Install) -> None:
    for table in tables:
        kind: IndexKind = (
            "explicit" if table.get("explicit") else "default" if table.get("default") else "extra"
        )
        name, url = str(table.get("name", "")), _address(folder, table["url"])
        if not any(each.name == name and (name or each.url == url) for each in install.indexes):
            install.indexes.append(Index(kind, url, name, is_flat=table.get("format") == "flat"))


def _address(folder: Path, url: str) -> str:
    return url if "://" in url else Path(os.path.abspath(folder / url)).as_uri()
