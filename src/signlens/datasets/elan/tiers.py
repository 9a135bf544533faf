"""Selection of the tiers that hold the labels, and merging of the tiers of two hands."""

import bisect
import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence

from signlens.core.errors import SignlensError
from signlens.datasets.dataset import get_label_key
from signlens.datasets.elan.document import ElanDocument, Tier, TierAnnotation

MAX_OVERLAP_FRACTION = 0.25  # of the shorter span; annotators' boundaries differ by less
_GLOSS_WORD = re.compile(r".*gloss.*|glos[ae]?s?")
_HAND_WORD = re.compile(r"[rl]h?|n?dh?|right|left|non|(non)?dom(inant)?|strong|weak|hand|rechts|links")
_SIGNER_WORD = re.compile(r"(s|p|signer|participant)\d+")


def split_words(name: str) -> list[str]:
    """Split `name` at punctuation and case changes, in lower case: "GlossR S1" is gloss, r, s1."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{3})", " ", name)
    return re.findall(r"[^\W_]+", re.sub(r"\b(signer|participant) (?=\d)", r"\1", spaced.casefold()))


def get_signer_key(tier: Tier) -> str | None:
    """Return the participant, or else the part of the tier's name that identifies one: S1, or @name."""
    suffix = tier.name.partition("@")[2]
    return tier.participant or suffix or next(filter(_SIGNER_WORD.fullmatch, split_words(tier.name)), None)


def match_tiers(tiers: Sequence[Tier], pattern: str) -> list[Tier]:
    """Return the tier named `pattern`, or else those that match one of its comma-separated globs."""
    if exact_matches := [tier for tier in tiers if tier.name == pattern]:
        return exact_matches
    globs = [get_label_key(glob).strip().casefold() for glob in pattern.split(",")]
    return [
        tier
        for tier in tiers
        if any(fnmatch.fnmatchcase(get_label_key(tier.name).casefold(), glob) for glob in globs)
    ]


def select_default_tiers(document: ElanDocument) -> list[Tier]:
    """Select the non-empty gloss tiers: at most one for each hand of each signer.

    Raises SignlensError if the choice is ambiguous.
    """
    gloss_tiers = [tier for tier in document.tiers if _is_gloss_tier(tier)]
    candidates = [tier for tier in gloss_tiers or document.tiers if tier.value_count]
    if not gloss_tiers:
        candidates = [tier for tier in candidates if _get_hand_words(tier)] or candidates
    # A child of a gloss tier comments on the gloss.
    candidates = [tier for tier in candidates if tier.parent not in candidates]
    if not all(map(_are_tiers_of_hands, group_by_signer(candidates).values())):
        names = ", ".join(tier.name for tier in document.tiers if tier.value_count)
        raise SignlensError(
            f"{document.path}: several tiers may hold the labels; choose with --set tier=NAME from: {names}"
        )
    return candidates


def group_by_signer(tiers: Sequence[Tier]) -> dict[str | None, list[Tier]]:
    """Group `tiers` by signer. If there is only one, tiers that name none belong to that signer."""
    keys = {get_signer_key(tier) for tier in tiers} - {None}
    default_key = keys.pop() if len(keys) == 1 else None
    groups = defaultdict(list)
    for tier in tiers:
        groups[get_signer_key(tier) or default_key].append(tier)
    return groups


def merge_hand_tiers(tiers: Sequence[Tier]) -> tuple[list[TierAnnotation], list[tuple[Tier, TierAnnotation]]]:
    """Merge one signer's tiers into one sequence. Returns it, and the annotations that were dropped.

    Overlapping annotations with the same value are one two-handed sign. If the values differ, the clip cannot
    have both labels, and that of the dominant hand is kept: the tier with the most annotations.
    """
    merged: list[TierAnnotation] = []
    dropped = []
    for tier in sorted(
        tiers, key=lambda tier: (-tier.value_count, bool({"l", "lh", "left"} & _get_hand_words(tier)))
    ):
        additions = []
        for annotation in {a for a in tier.annotations if a.value and a.start_ms < a.end_ms}:
            first = bisect.bisect(merged, annotation.start_ms, key=lambda other: other.end_ms)
            last = bisect.bisect_left(merged, annotation.end_ms, key=lambda other: other.start_ms)
            overlapping = [i for i in range(first, last) if _is_overlapping(merged[i], annotation)]
            if not overlapping:
                additions.append(annotation)
            elif all(merged[i].value != annotation.value for i in overlapping):
                dropped.append((tier, annotation))
            elif last - first == 1:  # the other hand may hold its shape through the next signs
                other = merged[first]
                start_ms, end_ms = (
                    min(other.start_ms, annotation.start_ms),
                    max(other.end_ms, annotation.end_ms),
                )
                merged[first] = TierAnnotation(start_ms, end_ms, other.value)
        merged = sorted(merged + additions)
    return merged, sorted(dropped, key=lambda entry: entry[1])


def is_overlapping(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether two (start, end) spans share more than MAX_OVERLAP_FRACTION of the shorter one."""
    intersection = min(first[1], second[1]) - max(first[0], second[0])
    return intersection > MAX_OVERLAP_FRACTION * min(first[1] - first[0], second[1] - second[0])


def _is_overlapping(first: TierAnnotation, second: TierAnnotation) -> bool:
    return is_overlapping((first.start_ms, first.end_ms), (second.start_ms, second.end_ms))


def _get_hand_words(tier: Tier) -> frozenset[str]:
    return frozenset(filter(_HAND_WORD.fullmatch, split_words(tier.name)))


def _get_base_words(tier: Tier) -> tuple[str, ...]:
    """Return the words of the tier's name that identify neither a hand nor a signer."""
    words = split_words(tier.name.partition("@")[0])
    return tuple(
        word for word in words if not _HAND_WORD.fullmatch(word) and not _SIGNER_WORD.fullmatch(word)
    )


def _is_gloss_tier(tier: Tier) -> bool:
    words = _get_base_words(tier)
    return words in (("sign",), ("signs",)) or any(map(_GLOSS_WORD.fullmatch, words))


def _are_tiers_of_hands(tiers: Sequence[Tier]) -> bool:
    """Whether the names of `tiers` differ, and only in the hand."""
    return len(set(map(_get_base_words, tiers))) == 1 and len(set(map(_get_hand_words, tiers))) == len(tiers)
