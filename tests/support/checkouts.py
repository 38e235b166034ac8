"""Composed checkouts, and source packages for them."""

import io
import os
import subprocess
import tarfile
from datetime import timedelta
from pathlib import Path

from tests.support.skews import START

GPU = ("--gpu", "rtx5090", "--json")
PYTHON = Path(".venv/bin/python")


def commit(files, day=15):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    when = f"{START + timedelta(days=day):%Y-%m-%dT%H:%M:%S}Z"
    git = "git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm test"
    subprocess.run(git, shell=True, check=True, env=os.environ | {"GIT_COMMITTER_DATE": when})


def build_backend(name, first, requires=""):
    """The source of a backend that runs `first`, and builds a package of one empty module."""
    return f"""{first}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with __import__("zipfile").ZipFile(folder + "/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("{name}.py", "")
        wheel.writestr("{name}-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n{requires}")
        wheel.writestr("{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("{name}-1.dist-info/RECORD", "{name}.py,,\\n{name}-1.dist-info/METADATA,,\\n"
                       "{name}-1.dist-info/WHEEL,,\\n{name}-1.dist-info/RECORD,,\\n")
    return "{name}-1-py3-none-any.whl"
"""


def waiting_for(flag):
    return f"import os, time\nwhile not os.path.exists({str(flag)!r}): time.sleep(0.05)"


def publish_source(index, name, mark, requires="", first=""):
    """A source package whose build leaves a mark, and alone tells what it requires. It runs `first` before that."""
    backend = build_backend(name, f"open({str(mark)!r}, 'a')\n{first}", requires)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (folder := index.folder / "simple" / name).mkdir()
    with tarfile.open(folder / f"{name}-1.tar.gz", "w:gz") as archive:
        for file, text in (("backend.py", backend), ("pyproject.toml", system)):
            info = tarfile.TarInfo(f"{name}-1/{file}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    link = f'<a href="{name}-1.tar.gz" data-upload-time="{START.isoformat()}Z">{name}-1.tar.gz</a>'
    (folder / "index.html").write_text(link)
