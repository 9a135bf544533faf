"""Conversion of ELAN documents to examples: a time span in a linked video for each annotation."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from signlens.core.errors import SignlensError
from signlens.core.files import is_existing_path
from signlens.datasets.dataset import Annotation, Dataset, Example
from signlens.datasets.elan.document import ElanDocument, MediaLink, Tier
from signlens.datasets.elan.tiers import (
    get_signer_key,
    group_by_signer,
    match_tiers,
    merge_hand_tiers,
    select_default_tiers,
    split_words,
)
from signlens.datasets.file_index import SEQUENCE_SUFFIXES, FileIndex


class MissingVideoError(SignlensError):
    """None of a document's videos was found."""


class ElanReader:
    """Reads the documents of one data set. `tier_pattern` is the user's choice of tiers, if any."""

    def __init__(self, index: FileIndex, dataset: Dataset, tier_pattern: str | None) -> None:
        self._index = index
        self._dataset = dataset
        self._tier_pattern = tier_pattern
        self._eaf_directories = {path.parent for path in index.list_files({".eaf"})}
        self._unused_tier_names: dict[str, None] = {}
        self._unmatched_paths: list[Path] = []
        self._has_matched_tier = False
        self.linked_videos: set[Path] = set()
        """Every video that a non-empty document links to, whether or not it has examples."""

    def find_videos(self, document: ElanDocument) -> dict[MediaLink, Path | None]:
        """Return the file of each linked video, or None if it is missing."""
        links = [link for link in document.media_links if not link.is_audio] or [MediaLink("")]
        videos = {link: self._find_indexed_video(link, document.path) for link in links}
        if not any(videos.values()):  # the video may have been renamed together with the document
            videos[links[0]] = self._index.find_media_file(document.stem, document.path, SEQUENCE_SUFFIXES)
        return {link: path or _find_external_video(link, document.path) for link, path in videos.items()}

    def read_document(self, document: ElanDocument) -> list[Example]:
        videos = self.find_videos(document)
        if any(tier.value_count for tier in document.tiers):
            self.linked_videos.update(filter(None, videos.values()))
        if not (tiers := self._select_tiers(document)):
            return []
        names = ", ".join(link.name for link in videos if link.name) or f"named {document.stem}"
        if not any(videos.values()):
            raise MissingVideoError(f"{document.path}: its video ({names}) is missing")
        tiers_by_signer = group_by_signer(tiers)
        examples = []
        for signer_tiers in tiers_by_signer.values():
            link = _match_link(list(videos), signer_tiers)
            if link is None and len(videos) > 1 and len(tiers_by_signer) > 1:
                raise SignlensError(
                    f"{document.path}: cannot determine which of {names} shows tier {signer_tiers[0].name}; "
                    "put the word that distinguishes its video's name in the tier's name or participant"
                )
            link = link or next(link for link, path in videos.items() if path)
            if video := videos[link]:
                examples += self._create_examples(document, signer_tiers, video, link.time_origin_ms)
            else:
                self._dataset.add_warning(
                    f"{document.path}: {link.name} is missing, so these tiers are skipped",
                    (tier.name for tier in signer_tiers),
                )
        return examples

    def report_tiers(self) -> None:
        """Add the messages that concern all documents. Call it after the last `read_document`."""
        names = ", ".join(self._unused_tier_names)
        if self._unmatched_paths and not self._has_matched_tier:
            self._dataset.errors.append(
                f"{self._unmatched_paths[0]}: no tier matches {self._tier_pattern}; "
                f"the tiers are: {names or 'none'}"
            )
            return
        self._dataset.add_warning(
            f"skipped, since no tier matches {self._tier_pattern}", self._unmatched_paths
        )
        if self._tier_pattern and not self._has_matched_tier:
            self._dataset.warnings.append(
                f"tier={self._tier_pattern} is not used: {self._index.root} has no ELAN file"
            )
        if names:
            self._dataset.warnings.append(f"ELAN tiers not used (see --set tier=NAME): {names}")

    def _select_tiers(self, document: ElanDocument) -> list[Tier]:
        if self._tier_pattern:
            tiers = match_tiers(document.tiers, self._tier_pattern)
            self._has_matched_tier |= bool(tiers)
        else:
            tiers = select_default_tiers(document)
        self._unused_tier_names |= {
            tier.name: None for tier in document.tiers if tier.value_count and tier not in tiers
        }
        if self._tier_pattern and not tiers:
            self._unmatched_paths.append(document.path)
        elif not (tiers := [tier for tier in tiers if tier.value_count]):
            self._dataset.warnings.append(f"{document.path}: has no annotation to read")
        return tiers

    def _create_examples(
        self, document: ElanDocument, tiers: Sequence[Tier], video: Path, time_origin_ms: int
    ) -> list[Example]:
        def format_time(time_ms: int) -> str:
            return f"{(time_ms + time_origin_ms) / 1000:.3f}".rstrip("0").rstrip(".")

        for tier in tiers:
            location = f"{document.path}: tier {tier.name}"
            self._dataset.add_warning(
                f"{location}: empty annotations are skipped",
                (
                    f"{format_time(a.start_ms)} to {format_time(a.end_ms)} s"
                    for a in tier.annotations
                    if not a.value
                ),
            )
            self._dataset.add_warning(
                f"{location}: annotations without a time are skipped", tier.untimed_values
            )
            self._dataset.errors += [
                f"{location}: {annotation.value} at {format_time(annotation.start_ms)} s has no duration"
                for annotation in tier.annotations
                if annotation.value and annotation.start_ms >= annotation.end_ms
            ]
        annotations, dropped = merge_hand_tiers(tiers)
        self._dataset.add_warning(
            f"{document.path}: skipped, since the dominant hand makes another sign at that time",
            (f"{a.value} at {format_time(a.start_ms)} s in {tier.name}" for tier, a in dropped),
        )
        # S1 in a tier's name is another person in each recording, so only a participant is a signer.
        signer = next((tier.participant for tier in tiers if tier.participant), None)
        if signer is None and len(group_by_signer([tier for tier in document.tiers if tier.value_count])) > 1:
            key = get_signer_key(tiers[0])
            signer = key and f"{document.stem}/{key}"
        return [
            Example(
                video,
                (Annotation(annotation.value),),
                signer,
                span=(
                    max(0, annotation.start_ms + time_origin_ms) / 1000,
                    (annotation.end_ms + time_origin_ms) / 1000,
                ),
            )
            for annotation in annotations
        ]

    def _find_indexed_video(self, link: MediaLink, document_path: Path) -> Path | None:
        for name in filter(None, _list_spellings(link.relative_url or link.name)):
            path = self._index.get_file(document_path.parent / name.replace("\\", "/"))
            if path and path.suffix.lower() in SEQUENCE_SUFFIXES:
                return path
            path = self._index.find_media_file(name, document_path, SEQUENCE_SUFFIXES)
            # Sessions often reuse a name such as camera1.mp4, so one beside another document is not taken.
            if path and (path.parent == document_path.parent or path.parent not in self._eaf_directories):
                return path
        return None


def _list_spellings(url: str) -> list[str]:
    """ELAN does not write percent escapes, but other tools do."""
    return list(dict.fromkeys([url, unquote(url)]))


def _find_external_video(link: MediaLink, document_path: Path) -> Path | None:
    absolute_name = re.sub(r"^file:(//(?=/))?(/(?=[A-Za-z]:))?", "", link.url)
    names = [*_list_spellings(link.relative_url), *_list_spellings(absolute_name)]
    paths = (document_path.parent / name.replace("\\", "/") for name in names if name)
    return next(
        (path for path in paths if path.suffix.lower() in SEQUENCE_SUFFIXES and is_existing_path(path)), None
    )


def _match_link(links: Sequence[MediaLink], tiers: Sequence[Tier]) -> MediaLink | None:
    """Return the link whose name identifies the signer of `tiers`, as rec1_S1.mp4 does for "Gloss S1"."""
    signer_words = {word for tier in tiers for word in split_words(f"{tier.name} {tier.participant or ''}")}
    signer_words -= {"l", "r", "left", "right"}  # a camera's position is not a hand
    link_words = [set(split_words(PureWindowsPath(unquote(link.name)).stem)) for link in links]
    shared_words = set.intersection(*link_words)
    counts = [len((words - shared_words) & signer_words) for words in link_words]
    return links[counts.index(max(counts))] if any(counts) else None
