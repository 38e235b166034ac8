"""Finds out why a GPU machine will not run a model, repairs it, and proves the repair.

The public interface is the command line, its JSON, the names in `__all__`, and `%load_ext doctor`.
Every module under this one is internal.
"""

__version__ = "0.3.0"
__all__ = ["DoctorError", "Finding", "Fix", "Report", "__version__", "explain", "scan"]


def __getattr__(name: str) -> object:
    """Every start of the command imports this module, so each name is imported when it is first used."""
    from importlib import import_module

    if name in ("load_ipython_extension", "unload_ipython_extension"):
        return getattr(import_module("doctor.notebook"), name)
    if name in __all__:
        return getattr(import_module("doctor.interface"), name)
    raise AttributeError(f"module 'doctor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
