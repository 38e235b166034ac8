"""Whether a failure shows that Python itself is too old or too new for the code."""

import re
from typing import Literal

from doctor.knowledge import table
from doctor.knowledge.cuda import numbers
from doctor.model.raised import Raised

Side = Literal["old", "new", "other"]

# By the first Python that has it.
_OF_A_NEWER = {
    r"unsupported operand type\(s\) for \|: '(?:type|types\.Generic\w+|_\w*Generic\w+|\w+Meta)'": (3, 10),
    r"'(?:type|ABCMeta)' object is not subscriptable": (3, 9),
    r"'str' object has no attribute 'remove(?:pre|suf)fix'|name 'cache' from 'functools'": (3, 9),
    r"unexpected keyword argument '(?:kw_only|slots)'|zip\(\) takes no keyword": (3, 10),
    r"name 'pairwise' from 'itertools'": (3, 10),
    r"name '(?:StrEnum|UTC)' from '(?:enum|datetime)'": (3, 11),
    r"name '(?:Annotated|TypeAlias|ParamSpec|Concatenate|TypeGuard|Self|Never|Unpack|(?:Not)?Required|LiteralString"
    r"|assert_never|override|TypeIs)' from 'typing'": (3, 13),
}
_OF_AN_OLDER = (
    r"has no attribute 'ImpImporter'|mutable default <class"
    r"|name '(?:Mutable\w+|Mapping|Sequence|Iterable|Iterator|Callable|Set|Sized|Hashable)' from 'collections'"
    r"|module 'collections' has no attribute '(?:Mutable\w+|Mapping|Sequence|Iterable|Iterator|Callable|Set|Hashable)'"
    r"|module 'inspect' has no attribute '(?:getargspec|formatargspec)'|(?:Dynamo|compile) is not supported on Python"
    r"|module 'asyncio' has no attribute 'coroutine'|SafeConfigParser"
)


def python_side(raised: Raised, module: str, is_standard: bool, version: str = "") -> Side | None:
    """`is_standard`: the module that lacks something is one of Python's own."""
    top, said = module.partition(".")[0], raised.said[:200]
    # No package is released with a syntax error.
    is_new_syntax = raised.kind == "SyntaxError" and bool(raised.frames and raised.frames[-1].in_site)
    if "No module named" in said and top in (*table("python")["added"], *table("python")["removed"]):
        return "old" if top in table("python")["added"] else "new"
    if re.search(_OF_AN_OLDER, said):
        return "new"
    is_own = bool(raised.frames) and raised.frames[-1].is_own
    for pattern, since in _OF_A_NEWER.items():
        if re.search(pattern, said) and (
            numbers(version) < since if version else not (is_own and "subscript" in said)
        ):
            return "old"
    if is_new_syntax and re.match(r"invalid syntax|f-string|future feature|unparenthesized", said):
        return "old"
    return "other" if is_standard else None
