"""Which packages a fix installs and removes, and where they come from."""

from dataclasses import field

from doctor.model.structs import Frozen, Struct

_OF_PYTORCH = {"torch", "torchvision", "torchaudio", "xformers"}


class Variant(Frozen):
    """An index of builds for one CUDA, and the only packages that are taken from it."""

    url: str
    packages: frozenset[str]

    @property
    def name(self) -> str:
        chief = "pytorch" if self.packages & _OF_PYTORCH else min(self.packages)
        return f"{chief}-{self.url.rstrip('/').rpartition('/')[2]}"

    @property
    def source(self) -> dict[str, str]:
        """Its entry in [tool.uv.sources]."""
        return {"index": self.name}


class Resolution(Struct):
    install: dict[str, str]
    remove: list[str]
    variants: list[Variant] = field(default_factory=list)
    # In bytes, for the wheels whose index tells.
    sizes: dict[str, int] = field(default_factory=dict)
    # The packages that the fix has chosen. The others follow from them.
    chosen: list[str] = field(default_factory=list)
    # Editable packages, whose libraries are replaced in their own folders.
    rebuilt_in_place: list[str] = field(default_factory=list)

    @property
    def pins(self) -> list[str]:
        return [f"{name}=={version}" for name, version in self.install.items()]
