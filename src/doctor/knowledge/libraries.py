"""Which wheel or system package holds a shared library."""

import re
import shlex
from typing import NamedTuple

from doctor.knowledge import table
from doctor.model.text import listed
from doctor.remote.formats.cuda_names import unix_name

_VISUAL_CPP = ("msvcp140", "vcruntime140", "vcomp140", "concrt140")


class LibraryWheel(NamedTuple):
    requirement: str
    # Of the library, under site-packages.
    path: str


def is_cuda_library(name: str) -> bool:
    name = unix_name(name)
    return name.partition(".")[0] in table("libraries")["cuda"] or name.startswith("libcudnn_")


def wheel_for(name: str, cuda_major: str) -> LibraryWheel | None:
    stem, _, version = unix_name(name).partition(".so.")
    stem = "libcudnn" if stem.startswith("libcudnn_") else stem
    row = table("libraries")["cuda"].get(stem)
    if not row or not version[:1].isdigit() or not cuda_major.isdigit():
        return None
    major = version.partition(".")[0]
    if stem in ("libcudart", "libcublas", "libcublasLt", "libnvrtc", "libnvJitLink") or row["wheel"] == "npp":
        cuda_major = major
    if (stem, major) in (("libcufft", "10"), ("libcusparse", "11")):
        cuda_major = "11"
    merged = int(cuda_major) >= 13 and not row.get("apart")
    wheel = f"nvidia-{row['wheel']}" if merged else f"nvidia-{row['wheel']}-cu{cuda_major}"
    # Where the wheel's name does not tell the library's major version, its own version does.
    if stem == "libcudnn" or (merged and stem != "libcufile"):
        wheel += f"=={major}.*"
    folder = f"cu{cuda_major}" if merged else row["folder"]
    inside = "lib" if unix_name(name) == name else "bin/x86_64" if merged else "bin"
    return LibraryWheel(wheel, f"nvidia/{folder}/{inside}/{name}")


def with_companions(name: str, cuda_major: str) -> list[str]:
    """The libraries to load so that this one works, each after those that it needs."""
    stem, _, version = unix_name(name).partition(".so.")
    if stem.startswith("libnpp") and stem != "libnppc":
        return [re.sub(r"npp[a-z]+", "nppc", name), name]
    if not stem.startswith("libcudnn"):
        return [name]
    row = table("libraries")["cuda"]["libcudnn"]
    parts = (f"libcudnn_{part}.so.{version}" for part in row["parts"].get(version, ()))
    names = [*(f"{needed}.so.{cuda_major}" for needed in row["needs"]), f"libcudnn.so.{version}", *parts]
    return names if unix_name(name) == name else [each[3:].replace(".so.", "64_") + ".dll" for each in names]


def debian_package(library: str) -> str:
    """Empty where the table has none."""
    packages: dict[str, str] = table("libraries")["debian"]
    return packages.get(library) or packages.get(library.partition(".")[0], "")


def install_commands(names: list[str], families: list[str]) -> list[str]:
    if any(name.lower().startswith(_VISUAL_CPP) for name in names):
        return [
            "winget install Microsoft.VCRedist.2015+.x64",
            "Without winget, run https://aka.ms/vs/17/release/vc_redist.x64.exe",
        ]
    if "windows" in families:
        return [f"Install the program that {listed(names)} comes with, or another build of this package."]
    packages = list(map(debian_package, names))
    if "debian" in families and all(packages):
        return [f"sudo apt install {' '.join(dict.fromkeys(packages))}"]
    if set(packages) == {"ffmpeg"}:
        return ["Install FFmpeg with its shared libraries, such as with: conda install -c conda-forge ffmpeg"]
    provides = shlex.join(f"{name}()(64bit)" for name in names)
    if {"fedora", "rhel"} & set(families):
        return [f"sudo dnf install {provides}"]
    if "suse" in families:
        return [f"sudo zypper install {provides}"]
    return [f"Install {listed(names)} with this system's package manager."]
