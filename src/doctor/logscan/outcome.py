"""How the program ended: whether it got going, whether it used the GPU, and its last real error."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from doctor.logscan.cleaning import squeezed
from doctor.logscan.signs import Sign
from doctor.logscan.templates import holds_any
from doctor.logscan.window import Window
from doctor.model.runs import READY
from doctor.model.structs import Frozen

WENT_ON = Sign((*READY, "Training {complete|finished}", "train_runtime:", "Successfully {installed|built}"))
USED_GPU = Sign(
    (
        "{accelerator|using|on} device: cuda",
        "{Using device|Device set to use|Using|Running on} cuda",
        "Device: cuda:0",
        "{CUDA|GPU} available: True",
        "cuda.is_available(): True",
        "Created {TensorFlow|} device /job:localhost/replica:0/task:0/device:GPU",
        "Loaded cuDNN version",
        "Automatically detected platform cuda",
        "CUDA out of memory",
    )
)

_EXCEPTION = (
    rb"(?<![\w'\"(.])(?:[A-Za-z_][\w.]{0,100})?(?:Error|Exception)(?:\(\w+\))?:(?!:)"
    # Python prints some with no text, and a package's own class may have any name.
    rb"|(?m:^(?:[A-Z]\w{0,60}Error\r?$|[a-z_][\w.]{0,80}\.(?:errors?|exc|exceptions)\.[A-Z]\w{0,60}: ))"
)
_MESSAGE = (
    rb"(?i:\b(?:error|fatal)\b)(?: *:| response from)|\b(?:ERROR|FATAL|CRITICAL)\b|Segmentation fault|core dumped"
    rb"|Fatal Python error|Fatal glibc error|Exit code: -9|(?m:^Killed\b)|Assertion .{0,200} failed|command not found"
    rb"|Exception Message:|Error occurred when executing|CMake Error\b"
)
# How programs that raise no exception say that they have failed.
_FAILURE = (
    rb"(?i:\bfailed (?:to|with)\b|\b(?:error|failure) (?:loading|while|code|\d)|\bunable to\b|\bpanic:|\baborted\b"
    rb"|\bexited with code [1-9]|\bterminate called|access violation|level=error|\bcannot open\b)|\[E\]|NCCL WARN"
    rb"|\*\*\* .{0,200}Error \d|\bSIG(?:ABRT|SEGV|ILL|KILL|BUS)\b|Illegal instruction|\bKilled\b|CrashLoopBackOff"
    rb"|(?m:^[EF]\d{4} \d)|(?i:\[error\]|\b(?:cannot|could not|couldn't) (?:load|find|connect|create|start)"
    rb"|no such file|was not found in"
    rb"|load failed|is not recognized as|not found\r?\n|\ban? (?:\w+ )?error\b|Exception Type|permission denied)"
    rb"|\b0x[cC]0000[0-9a-fA-F]{3}\b|Watchdog caught|No module named|cannot import name"
    rb"|bad_alloc|No devices were found|(?i:exit (?:code|status):? (?:-?[1-9]|0x))"
    # Healthy programs say these too, so they count only in the last line.
    rb"|(?:\b[A-Z]\w*(?:Error|Exception|_ERROR_\w+)|(?i:\b(?:error|invalid|unsupported|unrecognized"
    rb"|unknown (?:flag|option)"
    rb"|timed out|operation timeout)))\b(?=[^\n]{0,600}\s{0,20}\Z)"
    rb"|Traceback \(most|" + "失败|报错|异常".encode()
)
_DOUBT = (
    rb"inference compute.{0,40}library=cpu|no compatible GPUs were|offloaded 0/\d+ layers|FP16 is not supported on CPU"
    rb"|Applied providers: \['CPUExecutionProvider'\]"
    rb"|No available shared memory broadcast block(?=[^\n]{0,600}\s{0,20}\Z)"
)
_NOT_THE_ERROR = (
    r"(?i)\bwarn|userwarning|^\W*(?:\d+\s+)?(?:except|raise|class)\b|Traceback \(most|  File \""
    r"|non-zero exit|exit (?:code|status)|exitcode"
    r"|subprocess-exited|error_file|Last error:\s*$|originates from a subprocess"
)
# Mistakes in a program, its input or its accounts. No state of the GPU stack ends like this.
_UNRELATED = (
    r"\b(?:FileNotFound|IsADirectory|NotADirectory|FileExists|Syntax|Indentation|Tab|Key|ZeroDivision|JSONDecode"
    r"|Unicode\w+|HTTP|HfHubHTTP|GatedRepo|RepositoryNotFound|HFValidation|Validation|Authentication|Unpickling)Error\b"
    r"|NameError: name '(?!_C|amp_C)|TypeError: (?!'NoneType|pybind11::init)"
    r"|unexpected keyword|size mismatch|must match the size"
    r"|shapes cannot be multiplied|is invalid for input of size|[Ii]ncompatible shapes|gated repo|401 Client"
    r"|access denied|ddress already in use|unrecognized arguments|arguments are required|ModuleNotFoundError"
)
_LACKS_A_NAME = (
    r"No module named|cannot import name|module '[\w.]+' has no attribute '(?!_cuda)|unexpected keyword"
)
_A_NOTE = (
    r"(?i)\b(?:info|debug)\b|(?<!NCCL )warn|\b[WI]\d{4} |[:\]] [WI] |\[W:|falling back|\binstead\b"
    r"|optional|skipping|proceeding"
)
_WHILE_CLEANING_UP = rb", in __del__\r?\n(?:[ \t]+[^\n]*\n){0,2}\Z"
_NEAR_THE_END = 2**13
_GPU_WORDS = (
    r"(?i)cuda\b|nvcc|nvidia|gpu|triton|ptxas|nccl|cudnn|flash.?att|xformers|\._C\b|\blib\w+\.so|gcc|ninja"
)


class LastError(Frozen):
    position: int
    line_number: int
    line: str
    # Plainly no fault of the GPU stack.
    unrelated: bool
    is_exception: bool = False

    @property
    def lacks_a_name(self) -> bool:
        """No warning before it can have led to that."""
        return self.is_exception and bool(re.search(_LACKS_A_NAME, self.line))


class Ignored(NamedTuple):
    """Messages that are not the error, and those of a supervisor, which only say that there was one."""

    harmless: list[str]
    wrappers: list[str]


def last_error(endings: list[Window], ignored: Ignored) -> LastError | None:
    """The last exception that is no wrapper; failing that the last error message, or even a wrapper."""
    for pattern, wrappers in ((_EXCEPTION, False), (_MESSAGE, False), (_EXCEPTION + b"|" + _MESSAGE, True)):
        for window in reversed(endings):
            for start in _last_starts(pattern, window.text):
                if error := _error_at(window, start, ignored, wrappers):
                    return error
    return None


def last_complaint(ending: Window, ignored: Ignored) -> LastError | None:
    """For a log with no error: a line near its end that says, in looser words, that something failed."""
    tail = max(0, len(ending.text) - _NEAR_THE_END)
    for start in _last_starts(_FAILURE, ending.text[tail:]):
        error = _error_at(ending, tail + start, ignored, wrappers=True)
        if error and not re.search(_A_NOTE, error.line):
            return error
    return None


def last_doubt(ending: Window) -> LastError | None:
    """For a log with no failure: a line that says that the work hangs, or has stayed on the CPU."""
    return next((_on_line(ending, start) for start in _last_starts(_DOUBT, ending.text)), None)


def _last_starts(pattern: bytes, text: bytes) -> Iterator[int]:
    """Where the pattern matches, from the last match backwards.

    The end is tried alone before the whole, which in a log of failures saves most of the work.
    """
    for tail in dict.fromkeys([max(0, len(text) - _NEAR_THE_END), 0]):
        yield from reversed([match.start() for match in re.compile(pattern).finditer(text, tail)][-50:])


def _error_at(window: Window, start: int, ignored: Ignored, wrappers: bool) -> LastError | None:
    before = re.split(rb"[\r\n]", window.text[max(0, start - 100) : start])[-1]
    message = re.split(rb"[\r\n]", window.text[start : start + 300])[0]
    own = (before + message).decode(errors="replace")
    if holds_any(squeezed(before + message), [*ignored.harmless, *(() if wrappers else ignored.wrappers)]):
        return None
    # A warning may share the line, after the exception's text.
    if is_exception := bool(re.match(_EXCEPTION, message)):
        own = own[: len(before)] + re.split(r"(?i)warn", own[len(before) :])[0]
    if re.search(r"(?i)(?<!NCCL )\bwarn|userwarning" if wrappers else _NOT_THE_ERROR, own):
        return None
    # An object that was never finished fails again when it is thrown away.
    if not wrappers and re.search(_WHILE_CLEANING_UP, window.text[max(0, start - 600) : start]):
        return None
    text = message.decode(errors="replace")
    unrelated = bool(re.search(_UNRELATED, text)) and not re.search(_GPU_WORDS, text)
    return _on_line(window, start, unrelated, is_exception)


def _on_line(window: Window, start: int, unrelated: bool = False, is_exception: bool = False) -> LastError:
    number, _, line = window.line_at(start)
    position = window.offset + len(squeezed(window.text[:start]))
    return LastError(position, number, line, unrelated, is_exception)
