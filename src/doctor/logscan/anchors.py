"""Finds many fixed words in a text, with one automaton."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import re2

# A new automaton costs as much as this many matches.
_MOST_MATCHES = 3000
_OFTEN = 8


class Words:
    def __init__(self, words: Sequence[bytes]) -> None:
        self._options = re2.Options()
        self._options.longest_match, self._options.max_mem = True, 2**26
        self._options.encoding = re2.Options.Encoding.LATIN1
        self._numbers = {word: number for number, word in enumerate(words)}
        self._pattern = re2.compile(b"|".join(map(re.escape, sorted(words))), self._options)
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

    def __init__(self, words: Sequence[bytes], automaton: Words) -> None:
        self._rare, self._automaton = list(words), automaton
        self._counts: Counter[bytes] = Counter()
        self.common: list[bytes] = []

    def rare_words(self, text: bytes) -> dict[bytes, list[int]]:
        """Each word that is not common, with the places in the text at which it starts."""
        if self._counts.total() > _MOST_MATCHES:
            repeated = [word for word, count in self._counts.items() if count >= _OFTEN]
            self._counts.clear()
            if repeated:
                self.common += repeated
                self._rare = sorted(set(self._rare).difference(repeated))
                self._automaton = Words(self._rare)
        places: dict[bytes, list[int]] = {}
        for number, start in self._automaton.find(text):
            places.setdefault(self._rare[number], []).append(start)
        self._counts.update({word: len(starts) for word, starts in places.items()})
        return places
