"""Merges the segments of several streams into one sequence. Where they overlap, one stream is selected."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from signlens.decoding.segments import Segment, WordBoundary

OVERLAP_TOLERANCE_SECONDS = 0.1
OVERLAP_TOLERANCE_FRACTION = 0.4  # of the shorter segment; a word often laps over a neighboring letter
TIE_RATIO = 0.85  # two spellings of a word are equally good if their evidence is within this ratio

SegmentType = TypeVar("SegmentType", bound=Segment)


@dataclass(eq=False)
class _Entry(Generic[SegmentType]):
    stream_index: int
    segment: SegmentType
    ends_word: bool = False


class SegmentMerger(Generic[SegmentType]):
    def __init__(
        self,
        spelling_streams: Collection[int] = (),
        wins_tie: Callable[[Sequence[SegmentType]], bool] = lambda word: False,
    ) -> None:
        """If there are several `spelling_streams`, such as letters and digits, one spells each whole word.

        Of equally good spellings, one that `wins_tie` is selected, or else that of the first stream.
        """
        self._word_streams = frozenset(spelling_streams if len(spelling_streams) > 1 else ())
        self._wins_tie = wins_tie
        self._queue: list[_Entry[SegmentType]] = []
        """Final segments that another stream may still overlap."""
        self._last_stream_index: int | None = None

    @property
    def queue_start(self) -> float:
        """The earliest start of a segment that has been added and not yet returned."""
        return min((entry.segment.start for entry in self._queue), default=math.inf)

    def merge_final(
        self, stream_events: Sequence[Sequence[SegmentType | WordBoundary]], finalized_until: Sequence[float]
    ) -> list[SegmentType | WordBoundary]:
        """Add each stream's final events, and return those that no stream can overlap any more."""
        merged: list[SegmentType | WordBoundary] = []
        for stream_index, events in enumerate(stream_events):
            has_leading_boundary = _append_entries(self._queue, stream_index, events)
            if has_leading_boundary and stream_index == self._last_stream_index:
                merged.append(WordBoundary())
        for group in self._group_overlapping(self._queue):
            if self._has_open_word(group, finalized_until) or any(
                entry.segment.end - OVERLAP_TOLERANCE_SECONDS > timestamp
                for entry in group
                for stream_index, timestamp in enumerate(finalized_until)
                if stream_index != entry.stream_index
            ):
                break
            self._queue = [entry for entry in self._queue if entry not in group]
            selected = self._select_best_stream(group)
            merged += _list_events(selected)
            self._last_stream_index = selected[0].stream_index
        return merged

    def merge_partial(
        self, stream_events: Sequence[Sequence[SegmentType | WordBoundary]]
    ) -> list[SegmentType | WordBoundary]:
        """Return what would follow the final events if each stream's partial events became final."""
        entries: list[_Entry[SegmentType]] = []
        for stream_index, events in enumerate(stream_events):
            _append_entries(entries, stream_index, events)
        groups = self._group_overlapping(self._queue + entries)
        return _list_events([entry for group in groups for entry in self._select_best_stream(group)])

    def _has_open_word(self, group: list[_Entry[SegmentType]], finalized_until: Sequence[float]) -> bool:
        last_entries = {
            entry.stream_index: entry for entry in group if entry.stream_index in self._word_streams
        }
        return any(
            not entry.ends_word and finalized_until[index] < math.inf for index, entry in last_entries.items()
        )

    def _group_overlapping(self, entries: list[_Entry[SegmentType]]) -> list[list[_Entry[SegmentType]]]:
        """The letters of one word of `_word_streams` stay in one group."""
        entries = sorted(entries, key=lambda entry: (entry.segment.start, entry.segment.end))
        last_entries = {entry.stream_index: entry for entry in entries}
        groups: list[list[_Entry[SegmentType]]] = []
        group_end = -math.inf
        last_duration = 0.0
        open_streams: set[int] = set()
        for entry in entries:
            duration = entry.segment.end - entry.segment.start
            tolerance = max(
                OVERLAP_TOLERANCE_SECONDS, OVERLAP_TOLERANCE_FRACTION * min(duration, last_duration)
            )
            if entry.segment.start >= group_end - tolerance and not open_streams:
                groups.append([])
            groups[-1].append(entry)
            if entry.segment.end > group_end:
                group_end = entry.segment.end
                last_duration = duration
            if entry.ends_word or entry is last_entries[entry.stream_index]:
                open_streams.discard(entry.stream_index)
            elif entry.stream_index in self._word_streams:
                open_streams.add(entry.stream_index)
        return groups

    def _select_best_stream(self, group: list[_Entry[SegmentType]]) -> list[_Entry[SegmentType]]:
        """Rank by score times duration, so that a word outweighs a letter that matches only part of it."""
        words = {
            index: [entry.segment for entry in group if entry.stream_index == index]
            for index in sorted(self._word_streams)
        }
        rejected = words.keys() - {self._select_spelling(words)} if words else set()
        totals = Counter[int]()
        for entry in group:
            if entry.stream_index not in rejected:
                segment = entry.segment
                totals[entry.stream_index] += round(
                    1000 * segment.merge_weight * (segment.end - segment.start)
                )
        [(best_index, _)] = totals.most_common(1)
        return [entry for entry in group if entry.stream_index == best_index]

    def _select_spelling(self, words: dict[int, list[SegmentType]]) -> int:
        """Return the stream that explains the most signs: HOW has three letters, but only two digits."""
        totals = {index: sum(segment.merge_weight for segment in word) for index, word in words.items()}
        tied = [index for index, total in totals.items() if total >= TIE_RATIO * max(totals.values())]
        return max(tied, key=lambda index: (bool(words[index]), self._wins_tie(words[index])))


def _append_entries(
    entries: list[_Entry[SegmentType]], stream_index: int, events: Sequence[SegmentType | WordBoundary]
) -> bool:
    """Add one stream's `events` to `entries`. Return whether a word boundary had no entry to attach to."""
    has_leading_boundary = False
    for event in events:
        if not isinstance(event, WordBoundary):
            entries.append(_Entry(stream_index, event))
        elif stream_entries := [entry for entry in entries if entry.stream_index == stream_index]:
            stream_entries[-1].ends_word = True
        else:
            has_leading_boundary = True
    return has_leading_boundary


def _list_events(entries: list[_Entry[SegmentType]]) -> list[SegmentType | WordBoundary]:
    events: list[SegmentType | WordBoundary] = []
    for entry in entries:
        events.append(entry.segment)
        if entry.ends_word:
            events.append(WordBoundary())
    return events
