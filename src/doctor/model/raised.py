"""An exception that a log shows, with its frames."""

import re

from doctor.model.structs import Frozen


class Frame(Frozen):
    # With forward slashes.
    path: str
    function: str
    source: str = ""

    @property
    def in_site(self) -> str | None:
        """Its path under site-packages."""
        found = re.search(r".*(?:site|dist)-packages/(.+)", self.path)
        return found[1] if found else None

    @property
    def is_own(self) -> bool:
        """The person's code: neither a package, nor Python's library, nor a launcher or generated code."""
        if self.path.startswith("<"):
            return self.path.startswith("<ipython") or (
                self.path in ("<string>", "<stdin>") and self.function == "<module>"
            )
        # Cython names a compiled module's source as it was at its build, whoever's the module is.
        if self.path.endswith(".pyx") and self.function.startswith("init"):
            return False
        return not (self.in_site or re.search(r"/lib(?:64)?/python3[.\d]*t?/|/Lib/|/bin/[^/]+$", self.path))


class Raised(Frozen):
    # The exception's class, or "crash".
    kind: str
    # With the lines that follow it.
    message: str
    # The outermost first.
    frames: tuple[Frame, ...]
    line_number: int
    line: str
    # How it follows from the exception before it: caused, during, or not at all.
    link: str = ""

    @property
    def said(self) -> str:
        """The message on one line and with one kind of quote, however it was wrapped or pasted."""
        return " ".join(re.sub(r"(?m)^> ", "", self.message).replace('"', "'").split())
