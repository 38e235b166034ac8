"""Imports one package as its users do: its own modules, and the module of its command."""

from __future__ import annotations

from importlib import import_module, metadata

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import excuses, owners
from doctor.remote.system.packages import normalized


def run(inputs: Facts) -> Facts:
    name = inputs["subject"]
    package = metadata.distribution(name)
    modules = owners.main_modules(name, "".join(f"{path},\n" for path in package.files or ()))
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            # A bare extension module finds torch's libraries only once torch is imported.
            if "libc10.so" not in str(error):
                raise
            import_module("torch")
            import_module(module)
    for entry in package.entry_points:
        module = entry.value.partition(":")[0].strip()
        # Importing a __main__ may run the program.
        if entry.group == "console_scripts" and normalized(entry.name) == name and "__main__" not in module:
            with excuses.optional_part(name):
                import_module(module)
                modules.append(module)
    if not modules:
        return {"status": "skipped", "detail": f"{name} has no module of its own name"}
    return {"status": "passed", "detail": ", ".join(dict.fromkeys(modules))}
