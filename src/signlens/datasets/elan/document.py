"""An ELAN document, and its parser for EAF 2 and 3."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from signlens.core.errors import SignlensError
from signlens.datasets.xml_files import read_xml

_Interval = tuple[int, int]
"""Start and end in milliseconds."""
_AUDIO_SUFFIXES = (".wav", ".mp3", ".m4a", ".flac", ".aif", ".aiff", ".wma")


@dataclass(frozen=True, order=True)
class TierAnnotation:
    start_ms: int
    end_ms: int
    value: str


@dataclass(eq=False)
class Tier:
    name: str
    participant: str | None = None
    parent: "Tier | None" = None
    annotations: list[TierAnnotation] = field(default_factory=list)
    untimed_values: list[str] = field(default_factory=list)
    """Of the annotations whose time cannot be determined."""

    @property
    def value_count(self) -> int:
        return sum(bool(annotation.value) for annotation in self.annotations) + len(self.untimed_values)


@dataclass(frozen=True)
class MediaLink:
    url: str
    relative_url: str = ""
    time_origin_ms: int = 0
    """The time in the media file at which the document's time is 0."""

    @property
    def name(self) -> str:
        return PureWindowsPath(self.relative_url or self.url).name

    @property
    def is_audio(self) -> bool:
        return self.name.lower().endswith(_AUDIO_SUFFIXES)


@dataclass
class ElanDocument:
    path: Path
    stem: str
    """Of the .eaf file, which an export may name."""
    tiers: list[Tier] = field(default_factory=list)
    media_links: list[MediaLink] = field(default_factory=list)


def read_eaf(path: Path) -> ElanDocument:
    root = read_xml(path)
    if root.tag != "ANNOTATION_DOCUMENT":
        raise SignlensError(f"{path}: not an ELAN file; its root element must be ANNOTATION_DOCUMENT")
    links = [
        MediaLink(
            element.get("MEDIA_URL", ""),
            element.get("RELATIVE_MEDIA_URL", ""),
            _parse_milliseconds(element, "TIME_ORIGIN", path) or 0,
        )
        for element in root.iter("MEDIA_DESCRIPTOR")
    ]
    slot_times = {
        element.get("TIME_SLOT_ID", ""): _parse_milliseconds(element, "TIME_VALUE", path)
        for element in root.iter("TIME_SLOT")
    }
    tier_elements = _sort_parents_first(root.findall("TIER"), path)
    for element in tier_elements:
        slot_ids = (
            annotation.get(attribute, "")
            for annotation in element.iter("ALIGNABLE_ANNOTATION")
            for attribute in ("TIME_SLOT_REF1", "TIME_SLOT_REF2")
        )
        _interpolate_slots([slot_id for slot_id, _ in itertools.groupby(slot_ids)], slot_times)
    # A tier's first or last slot has no aligned neighbour in that tier.
    _interpolate_slots(list(slot_times), slot_times)

    tiers: dict[str, Tier] = {}
    intervals: dict[str, _Interval] = {}
    for element in tier_elements:
        parent = tiers.get(element.get("PARENT_REF", ""))
        participant = element.get("PARTICIPANT", "").strip() or (parent.participant if parent else None)
        tier = Tier(element.get("TIER_ID", ""), participant, parent)
        tiers[tier.name] = tier
        _add_aligned_intervals(element, slot_times, intervals)
        _add_reference_intervals(element, intervals)
        for annotation in element.iterfind("ANNOTATION/*"):
            value = " ".join(annotation.findtext("ANNOTATION_VALUE", "").split())
            if interval := intervals.get(annotation.get("ANNOTATION_ID", "")):
                tier.annotations.append(TierAnnotation(*interval, value))
            elif value:
                tier.untimed_values.append(value)
    return ElanDocument(path, path.stem, list(tiers.values()), links)


def _parse_milliseconds(element: Element, attribute: str, path: Path) -> int | None:
    if not (text := element.get(attribute, "").strip()):
        return None
    if not re.fullmatch(r"-?\d{1,15}", text, re.ASCII):
        raise SignlensError(f"{path}: {attribute} must be a whole number of milliseconds, not '{text}'")
    return int(text)


def _sort_parents_first(elements: Sequence[Element], path: Path) -> list[Element]:
    parent_names = {element.get("TIER_ID"): element.get("PARENT_REF") for element in elements}

    def get_depth(element: Element) -> int:
        name = element.get("TIER_ID")
        for depth in range(len(elements)):
            if not (name := parent_names.get(name)):
                return depth
        raise SignlensError(
            f"{path}: the PARENT_REF of tier {element.get('TIER_ID')} forms a cycle or is unknown"
        )

    return sorted(elements, key=get_depth)


def _interpolate_slots(slot_ids: Sequence[str], slot_times: dict[str, int | None]) -> None:
    """Space the unaligned slots evenly between their aligned neighbours in `slot_ids`, as ELAN does."""
    aligned = [
        (i, time) for i, slot_id in enumerate(slot_ids) if (time := slot_times.get(slot_id)) is not None
    ]
    for (first_index, first_time), (last_index, last_time) in itertools.pairwise(aligned):
        step = (last_time - first_time) // (last_index - first_index)
        for offset, slot_id in enumerate(slot_ids[first_index + 1 : last_index], 1):
            if slot_id in slot_times:
                slot_times[slot_id] = first_time + offset * step


def _add_aligned_intervals(
    tier: Element, slot_times: dict[str, int | None], intervals: dict[str, _Interval]
) -> None:
    for annotation in tier.iter("ALIGNABLE_ANNOTATION"):
        start = slot_times.get(annotation.get("TIME_SLOT_REF1", ""))
        end = slot_times.get(annotation.get("TIME_SLOT_REF2", ""))
        if start is not None and end is not None:
            intervals[annotation.get("ANNOTATION_ID", "")] = start, end


def _add_reference_intervals(tier: Element, intervals: dict[str, _Interval]) -> None:
    """Divide each parent annotation's interval equally among its children, in PREVIOUS_ANNOTATION order."""
    children_by_parent: dict[str, list[Element]] = defaultdict(list)
    for annotation in tier.iter("REF_ANNOTATION"):
        children_by_parent[annotation.get("ANNOTATION_REF", "")].append(annotation)
    for parent_id, children in children_by_parent.items():
        if parent_id not in intervals:
            continue
        next_ids = {
            child.get("PREVIOUS_ANNOTATION", ""): child.get("ANNOTATION_ID", "") for child in children
        }
        child_ids: list[str] = []
        while child_id := next_ids.pop(child_ids[-1] if child_ids else "", None):
            child_ids.append(child_id)
        if len(child_ids) != len(children):  # some tools omit the links
            child_ids = [child.get("ANNOTATION_ID", "") for child in children]
        start, end = intervals[parent_id]
        boundaries = [start + (end - start) * index // len(children) for index in range(len(children) + 1)]
        intervals.update(zip(child_ids, itertools.pairwise(boundaries), strict=True))
