"""Finds many fixed words in a text, with one automaton."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import re2

# A new automaton costs as much as this many matches.
_MOST_MATCHES = 3000
_OFTEN = 8


def any_of(words: Iterable[bytes]) -> Any:
    """An automaton that matches the longest of these words at each place."""
    options = re2.Options()
    options.longest_match, options.max_mem, options.encoding = True, 2**26, re2.Options.Encoding.LATIN1
    return re2.compile(b"|".join(map(re.escape, sorted(words))), options)


class Words:
    def __init__(self, words: Sequence[bytes]) -> None:
        self.words, self._pattern = words, any_of(words)
        self._numbers = {word: number for number, word in enumerate(words)}
        self._beginnings: dict[bytes, list[int]] = {}

    def find(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Each word's number and start, overlapping ones too."""
        start = -1
        while match := self._pattern.search(text, start + 1):
            start, end = match.span()
            for number in self._begun(text[start:end]):
                yield number, start

    def _begun(self, word: bytes) -> list[int]:
        """A match is the longest word at its place, and stands for the shorter ones that begin it too."""
        if word not in self._beginnings:
            starts = (word[:end] for end in range(1, len(word) + 1))
            self._beginnings[word] = [self._numbers[start] for start in starts if start in self._numbers]
        return self._beginnings[word]


class Finder:
    """Finds the words in one part of a log after another. Those that keep coming leave the automaton."""

    def __init__(self, words: Words) -> None:
        self._rare = words
        self._counts: Counter[bytes] = Counter()
        self.common: list[bytes] = []

    def rare_words(self, text: bytes) -> dict[bytes, list[int]]:
        """Each word that is not common, with the places in the text at which it starts."""
        if self._counts.total() > _MOST_MATCHES:
            repeated = [word for word, count in self._counts.items() if count >= _OFTEN]
            self._counts.clear()
            if repeated:
                self.common += repeated
                self._rare = Words(sorted(set(self._rare.words).difference(repeated)))
        places: dict[bytes, list[int]] = {}
        for number, start in self._rare.find(text):
            places.setdefault(self._rare.words[number], []).append(start)
        self._counts.update({word: len(starts) for word, starts in places.items()})
        return places
