"""Finds every sign in a log, in one pass and in constant memory.

One automaton looks for a few words of each message. Only where it finds them does the message's own
pattern run, and only for the first few matches is the log's own text looked at.
"""

import re
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import field, replace
from itertools import islice

from doctor.logscan.anchors import Finder, Words
from doctor.logscan.cleaning import CHUNK, cleaned, piece_end, squeezed, without_prefixes
from doctor.logscan.signs import Sign
from doctor.logscan.templates import Template, holds_any, template
from doctor.logscan.translation import in_english
from doctor.logscan.window import Hit, Window
from doctor.model.structs import Struct

# Windows share this many bytes on either side of a cut, so that no message is cut in two.
_OVERLAP = 4096
_NEARBY = 300
_MOST_HITS = 4
_MOST_LOOKS = 32
# Of a message that is known already, only the last few places in a window are tried.
_LAST_PLACES = 3
# For more places than this, one pass over the window is cheaper than a try at each.
_MOST_TRIES = 16
# Only a flood of many different failures has more. Each then comes again, and the log's end is searched for all.
_COMMON_RULES = 10
_SAMPLE = 2**15
_ERROR_WORDS = (b"error:", b"exception:", b"fatal", b"coredumped", b"segmentationfault", b"traceback(most")


class Sighting(Struct):
    """Where one log shows one sign."""

    hits: list[Hit] = field(default_factory=list)
    # The position of the last match, which may be far behind the hits that were kept.
    last: int = -1
    looks: int = 0


class Sightings(Struct):
    of: dict[Sign, Sighting]
    # The last parts of the log that may hold an error, and its very end.
    endings: list[Window]
    # Its beginning, its end, and the text around its hits.
    sample: bytes

    def hits(self, sign: Sign) -> list[Hit]:
        return self.of[sign].hits if sign in self.of else []

    def last(self, sign: Sign) -> int:
        """The position of the sign's last match, or -1."""
        return self.of[sign].last if sign in self.of else -1


class Searcher:
    def __init__(self, signs: Sequence[Sign]) -> None:
        self.rules: dict[bytes, list[tuple[Sign, Template]]] = {word: [] for word in _ERROR_WORDS}
        for sign in signs:
            for message in map(template, sign.messages):
                for anchor in message.anchors:
                    self.rules.setdefault(anchor, []).append((sign, message))
        self.words = Words(list(self.rules))

    def search(self, chunks: Iterable[bytes]) -> Sightings:
        search = Search(self)
        for chunk in chunks:
            search.feed(chunk)
        return search.so_far()


class Search:
    """The search of one log, which can be asked for its result at any time, and then go on."""

    def __init__(self, searcher: Searcher) -> None:
        self._rules, self._finder = searcher.rules, Finder(searcher.words)
        self._seen: dict[Sign, Sighting] = {}
        self._endings: deque[Window] = deque(maxlen=3)
        self._held, self._beginning = bytearray(), b""
        self._before: Window | None = None
        self._turn = 0
        self._skipped = False

    def feed(self, chunk: bytes) -> None:
        self._held += chunk
        while len(self._held) >= CHUNK:
            end = piece_end(self._held)
            window = self._before = self._window(bytes(self._held[:end]), is_last=False)
            del self._held[:end]
            self._beginning = self._beginning or window.shown[:_SAMPLE]
            words = self._search(window, self._seen, _COMMON_RULES)
            common = self._finder.common
            if any(word in (window.squeezed if word in common else words) for word in _ERROR_WORDS):
                self._endings.append(window)

    def so_far(self) -> Sightings:
        rest = bytes(self._held)
        # Old Macs and some terminals' captures end every line with a carriage return alone.
        window = self._window(rest if b"\n" in rest else rest.replace(b"\r", b"\n"), is_last=True)
        seen = {sign: replace(each, hits=list(each.hits)) for sign, each in self._seen.items()}
        if self._before and self._skipped:
            for word, sign, message in self._common_rules():
                _record(seen.setdefault(sign, Sighting()), sign, message, self._before, word, None)
        self._search(window, seen, None)
        found = {sign: each for sign, each in seen.items() if each.hits}
        for sighting in found.values():
            sighting.hits.sort(key=lambda hit: hit.position)
        is_long = window.offset or len(rest) > _SAMPLE
        around = [sighting.hits[0].around for sighting in found.values()] if is_long else []
        parts = [self._beginning or window.shown[:_SAMPLE], window.shown[-_SAMPLE:], *around]
        return Sightings(found, [*self._endings, window][-3:], b"\n".join(dict.fromkeys(parts)))

    def _search(self, window: Window, seen: dict[Sign, Sighting], most: int | None) -> Container[bytes]:
        """Returns the rare words. The rules of common words take turns, `most` at a time."""
        places, rules = self._finder.rare_words(window.squeezed), self._common_rules()
        if most and len(rules) > most:
            self._turn, self._skipped = (self._turn + most) % len(rules), True
            rules = [*rules, *rules][self._turn : self._turn + most]
        rules += [(word, sign, message) for word in places for sign, message in self._rules[word]]
        for word, sign, message in rules:
            _record(seen.setdefault(sign, Sighting()), sign, message, window, word, places.get(word))
        return places

    def _common_rules(self) -> list[tuple[bytes, Sign, Template]]:
        return [(word, sign, message) for word in self._finder.common for sign, message in self._rules[word]]

    def _window(self, piece: bytes, is_last: bool) -> Window:
        shown = cleaned(piece)
        own = in_english(without_prefixes(shown))
        carried, shown_carried, line, offset, start = b"", b"", 1, 0, 0
        if before := self._before:
            carried, shown_carried = before.text[-2 * _OVERLAP :], before.shown[-4 * _OVERLAP :]
            left_behind = len(before.squeezed) - len(squeezed(carried))
            line = before.first_line + before.text.count(b"\n", 0, len(before.text) - len(carried))
            offset, start = before.offset + left_behind, before.end - left_behind
        text = carried + own
        letters = squeezed(text)
        end = len(letters) if is_last else max(start, len(letters) - len(squeezed(text[-_OVERLAP:])))
        shown_from = line + carried.count(b"\n") - shown_carried.count(b"\n")
        return Window(text, letters, start, end, offset, line, shown_carried + shown, shown_from)


def _record(
    seen: Sighting, sign: Sign, message: Template, window: Window, word: bytes, places: list[int] | None
) -> None:
    kept, most_looks = sum(hit.message is message for hit in seen.hits), _MOST_LOOKS * len(sign.messages)
    if kept < _MOST_HITS and seen.looks < most_looks:
        for match in _matches(message, window, word, places):
            seen.looks += 1
            if _stands_right(sign, window, match) and (hit := window.hit(message, match)):
                seen.hits.append(hit)
                seen.last = max(seen.last, hit.position)
                kept += 1
            if kept == _MOST_HITS or seen.looks >= most_looks:
                break
        else:
            return
    for place in islice(_places_backwards(window, word), _LAST_PLACES):
        if (last := message.match_around(window.squeezed, place)) and _stands_right(sign, window, last):
            # Harmless uses of the words may have used up the looks.
            if not kept and (hit := window.hit(message, last)):
                seen.hits.append(hit)
            seen.last = max(seen.last, window.offset + last.start())
            return


def _matches(
    message: Template, window: Window, word: bytes, places: list[int] | None
) -> Iterator[re.Match[bytes]]:
    text = window.squeezed
    if places is not None and len(places) <= _MOST_TRIES:
        own = (place for place in places if window.start <= place < window.end)
        yield from filter(None, (message.match_around(text, place) for place in own))
        return
    place = text.find(word, window.start)
    while 0 <= place < window.end:
        if match := message.match_around(text, place):
            yield match
        start = place if match else message.next_start(text, place)
        place = -1 if start is None else text.find(word, max(start, place + 1))


def _places_backwards(window: Window, word: bytes) -> Iterator[int]:
    place = window.end
    while (place := window.squeezed.rfind(word, window.start, place + len(word) - 1)) >= 0:
        yield place


def _stands_right(sign: Sign, window: Window, match: re.Match[bytes]) -> bool:
    nearby = window.squeezed[max(0, match.start() - _NEARBY) : match.end() + _NEARBY]
    return not holds_any(nearby, sign.unless) and (not sign.beside or holds_any(nearby, sign.beside))
