"""Turns a sign's message into a pattern over squeezed text, and into the words that announce it."""

import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import re2

from doctor.logscan.cleaning import squeezed

_CUDA_LIBRARIES = (
    "cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|nvrtc|nvjitlink|nvtoolsext|nvshmem|npp"
)
_SYSTEM_LIBRARIES = (
    "gl|egl|opengl|glib2.0|gthread2.0|numa|gomp|sm|xext|xrender|x11|xcb|ibverbs|stdc\\+\\+|gccs|z|ssl|crypto|sndfile"
    "|gles(?:v2)?|glx|glu|ice|xi|xkbcommon|opencv[a-z]{1,12}|av(?:codec|format|util|device)|sox|portaudio|aio|rdmacm"
    "|gfortran|omp|iomp5|tbb|mkl[a-z]{1,16}|jpeg|png16|tiff|fontconfig|openblas|mpi|mpicxx|python3[.\\dm]{0,5}"
    "|tinfo|atomic|curl|crypt|ffi"
)


class Field(NamedTuple):
    # What it matches in squeezed text, and the most characters that this can be.
    pattern: str
    width: int
    # What is kept of the log's own text, from where the match starts.
    kept: str


VERSION = Field(r"\d[\d.]{0,15}", 16, r"\d{1,9}(?:\.\d{1,9})*")
FIELDS = {
    "target": Field(r"\d{2,3}[af]?", 4, r"\d{2,3}[af]?"),
    "torch": Field(r"[12]\.\d[\d.]{0,9}", 12, r"\d[\d.]*\d(?:[a-z.][\w.]*)?(?:\+[a-z]+[\d.]*\d|\+[a-z]+)?"),
    "driver": Field(r"\d{3}\.\d", 5, r"\d{3}(?:\.\d+){1,2}"),
    "container_id": Field(r"[0-9a-f]{12}", 12, r"\w+"),
    # A module's name, with the reason that Windows gives after it, in any language.
    "dll_failure": Field(r"[a-z\d]{1,40}:", 41, r"\w+: ?[^\n]{0,80}"),
    "arch": Field(r"[^()]{1,40}", 40, r"[^()\n]{1,60}"),
    "header": Field(
        r"(?:cuda(?:runtime|runtimeapi|fp16)?|cublas(?:v2|lt)|cusparse|cusolverdn|curand(?:kernel)?|nvrtc"
        r"|crt/host(?:defines|config)|crt/mma|thrust/complex)\.h|nv/target",
        20,
        r"[\w/]+(?:\.h)?",
    ),
    "library": Field(
        rf"lib(?:nccl|(?:nvinfer|nvonnxparser|cutensor|{_CUDA_LIBRARIES})[a-z]{{0,28}})\.so[\d.]{{0,12}}"
        rf"|(?:{_CUDA_LIBRARIES})[a-z\d]{{0,30}}\.dll",
        56,
        r"[\w-]+\.(?:so(?:\.\d+)*|dll)",
    ),
    "system_library": Field(rf"lib(?:{_SYSTEM_LIBRARIES})\.so[\d.]{{0,8}}", 34, r"[\w.+-]+?\.so(?:\.\d+)*"),
    "gpu": Field(
        r"(?:geforce|rtx|gtx|tesla|quadro|titan|thor|orin|(?:[abhltvpk]|g[bh])\d)",
        8,
        r"[A-Za-z]\w*(?:[ -](?:[A-Z\d][A-Za-z\d]*)\b(?![:./])){0,6}",
    ),
}
_GAPS = {"~": 48, "...": 240}
_TOKEN = r"\.\.\.|~|<\w+>|[{|}]"
_LONGEST_ANCHOR = 32
# A shorter anchor is too common in logs, so it is joined with what follows it, in up to this many spellings.
_RARE_LENGTH, _MOST_SPELLINGS = 12, 40


class Template:
    def __init__(self, message: str) -> None:
        self.message = message
        pieces = _pieces(message)
        self._pattern = "".join(piece.pattern for piece in pieces)
        self.width = sum(piece.width for piece in pieces)
        # Every match holds one of the anchors, at most `lead` characters after its start.
        runs = [_spellings_from(pieces[index:]) for index in range(len(pieces))]
        best = max(range(len(runs)), key=lambda index: _rarity(runs[index]))
        self.anchors = {spelling[:_LONGEST_ANCHOR].encode() for spelling in runs[best]}
        self.lead = sum(piece.width for piece in pieces[:best])

    @cached_property
    def regex(self) -> re.Pattern[bytes]:
        return re.compile(self._pattern.encode())

    @cached_property
    def _automaton(self) -> Any:
        """The same pattern, in a time that does not depend on its gaps."""
        options = re2.Options()
        options.encoding, options.never_capture = re2.Options.Encoding.LATIN1, True
        return re2.compile(re.sub(r"\(\?P<\w+>", "(?:", self._pattern).encode(), options)

    def next_start(self, text: bytes, anchor: int) -> int | None:
        """Where the first match after this anchor starts."""
        found = self._automaton.search(text, max(0, anchor + 1 - self.lead))
        return found.start() if found else None

    def match_around(self, text: bytes, anchor: int) -> re.Match[bytes] | None:
        if not self.lead:
            return self.regex.match(text, anchor)
        start, end = max(0, anchor - self.lead), anchor + self.width - self.lead
        # An earlier message of the same kind may stand within reach.
        return next((found for found in self.regex.finditer(text, start, end) if found.end() > anchor), None)


@cache
def template(message: str) -> Template:
    return Template(message)


def holds_any(squeezed_text: bytes, messages: Iterable[str]) -> bool:
    return any(template(message).regex.search(squeezed_text) for message in messages)


def fields_of(message: str) -> list[str]:
    return re.findall(r"<(\w+)>", message)


class _Piece(NamedTuple):
    pattern: str
    width: int
    # Every text that it can match, or [""] when they cannot be listed.
    spellings: list[str]
    # False where those are only how its texts begin.
    is_literal: bool = False


def _rarity(spellings: list[str]) -> float:
    # Every failure says "error:", so any other word is better.
    return 3.5 if "error:" in spellings else min(map(len, spellings))


def _spellings_from(pieces: list[_Piece]) -> list[str]:
    spellings = pieces[0].spellings
    for piece, following in pairwise(pieces):
        is_enough = min(map(len, spellings)) >= _RARE_LENGTH
        if is_enough or not piece.is_literal or len(spellings) * len(following.spellings) > _MOST_SPELLINGS:
            break
        spellings = [start + end for start in spellings for end in following.spellings]
    return spellings


def _pieces(message: str) -> list[_Piece]:
    pieces: list[_Piece] = []
    choices: list[list[_Piece]] = []
    for token in re.split(f"({_TOKEN})", message):
        into = choices[-1] if choices else pieces
        if token in ("{", "|"):
            choices.append([])
        elif token == "}":
            pieces.append(_either(choices))
            choices = []
        elif token in _GAPS:
            into.append(_Piece(f".{{0,{_GAPS[token]}}}?", _GAPS[token], [""]))
        elif re.fullmatch(r"<\w+>", token):
            field = FIELDS.get(token[1:-1], VERSION)
            into.append(_Piece(f"(?P{token}{field.pattern})", field.width, [""]))
        elif words := squeezed(token.encode()).decode():
            into.append(_Piece(re.escape(words), len(words), [words], True))
    return pieces


def _either(choices: list[list[_Piece]]) -> _Piece:
    pattern = "|".join("".join(piece.pattern for piece in choice) for choice in choices)
    width = max(sum(piece.width for piece in choice) for choice in choices)
    is_literal = all(len(choice) < 2 and all(piece.is_literal for piece in choice) for choice in choices)
    spellings = [choice[0].spellings[0] if choice else "" for choice in choices]
    return _Piece(f"(?:{pattern})", width, spellings, is_literal)
