"""What each forked doctor would otherwise import and read for itself."""

import gc
import pkgutil
from importlib import import_module
from pathlib import Path

from doctor import api, cli, knowledge, report
from doctor.advice.recipes import all_recipes
from doctor.causes import all_causes
from doctor.logs.reader import read_text
from doctor.places.registry import providers

for name in ("xopen", "charset_normalizer.api", "uv"):
    import_module(name)
for package in (api, cli, report):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name != "interactive":
            import_module(f"{package.__name__}.{module.name}")
for path in Path(knowledge.__file__).parent.glob("*.toml"):
    knowledge.table(path.stem)
all_causes()
all_recipes()
providers()
# This reads the records, and compiles the patterns that every log needs.
read_text(
    'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nImportError: cannot import name'
)
gc.freeze()
