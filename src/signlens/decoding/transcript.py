"""Assembles segments into words and text."""

import bisect
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from signlens.core.results import Sign, Word
from signlens.decoding.label_map import LabeledSegment
from signlens.decoding.segments import WordBoundary

TranscriptEvent = LabeledSegment | WordBoundary


class Transcript:
    def __init__(self) -> None:
        self.signs: list[Sign] = []
        self.words: list[Word] = []
        self._open_word: list[LabeledSegment] = []
        self._closed_text = ""
        self._new_signs: list[Sign] = []
        self._new_words: list[Word] = []

    def add_events(self, events: Sequence[TranscriptEvent]) -> tuple[list[Sign], list[Word]]:
        """Return the signs and the words that became final."""
        self._new_signs = []
        self._new_words = []
        for event in events:
            if isinstance(event, WordBoundary):
                self._close_word()
            else:
                self._add_segment(event)
        for sign in self._new_signs:
            bisect.insort(self.signs, sign, key=lambda sign: sign.start or 0)
        return self._new_signs, self._new_words

    def get_text(self, partial_events: Sequence[TranscriptEvent] = ()) -> str:
        """Return the closed words, followed by the open word and `partial_events`."""
        words = [list(self._open_word)]
        for event in partial_events:
            if isinstance(event, WordBoundary) or not _continues_word(words[-1], event):
                words.append([])
            if isinstance(event, LabeledSegment) and not event.label.action:
                words[-1].append(event)
        return " ".join(filter(None, [self._closed_text, *map(_join_labels, words)]))

    def _add_segment(self, segment: LabeledSegment) -> None:
        action = segment.label.action
        if action == "delete":
            self._delete_last(segment.label_map.manifest.is_fingerspelling)
        elif not _continues_word(self._open_word, segment):
            self._close_word()
        if not _awaits_lexicon(segment):
            self._new_signs.append(segment.to_sign())
        if not action:
            self._open_word.append(segment)
            if not segment.is_letter:
                self._close_word()

    def _close_word(self) -> None:
        segments, self._open_word = self._open_word, []
        if not segments:
            return
        if _awaits_lexicon(segments[0]):
            segments = _apply_lexicon(segments)
            self._new_signs += [segment.to_sign() for segment in segments]
        text = _join_labels(segments)
        # Speech synthesizers spell out an upper-case word.
        spoken = segments[0].label.speech if len(segments) == 1 else text.lower()
        word = Word(text, spoken, segments[0].start, segments[-1].end)
        self.words.append(word)
        self._new_words.append(word)
        self._closed_text = f"{self._closed_text} {text}".lstrip()

    def _delete_last(self, is_fingerspelling: bool) -> None:
        """Delete the last letter if `is_fingerspelling`, or else the last word."""
        if self._open_word:
            self._open_word.pop()
        elif self.words:
            word = self.words.pop()
            if is_fingerspelling and (remainder := word.text[:-1]):
                self.words.append(replace(word, text=remainder, spoken=remainder.lower()))
            self._closed_text = " ".join(word.text for word in self.words)


def _continues_word(word: Sequence[LabeledSegment], segment: LabeledSegment) -> bool:
    return bool(word) and word[-1].is_letter and segment.is_letter and word[-1].label_map is segment.label_map


def _awaits_lexicon(segment: LabeledSegment) -> bool:
    """Test whether the lexicon may change `segment` when its word closes."""
    return segment.is_letter and bool(segment.label_map.lexicon)


def _join_labels(segments: Sequence[LabeledSegment]) -> str:
    return "".join(segment.label.text for segment in segments)


def _apply_lexicon(letters: list[LabeledSegment]) -> list[LabeledSegment]:
    """Correct `letters` to the nearest listed word, if any. An inserted letter has score and duration 0."""
    lexicon = letters[0].label_map.lexicon
    alignment = lexicon and lexicon.match_word(np.array([letter.probabilities[:-1] for letter in letters]))
    if not alignment:
        return letters
    corrected: list[LabeledSegment] = []
    for label_index, letter_index in alignment:
        if letter_index is None:
            neighbor = corrected[-1] if corrected else letters[0]
            timestamp = neighbor.end if corrected else neighbor.start
            probabilities = np.zeros_like(neighbor.probabilities)
            letter = replace(neighbor, probabilities=probabilities, start=timestamp, end=timestamp)
        else:
            letter = letters[letter_index]
        corrected.append(replace(letter, label_index=label_index))
    return corrected
