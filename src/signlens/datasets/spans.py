"""Long videos that are cut into signs by time spans, from ELAN files or tables."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.core.files import read_text
from signlens.datasets.dataset import UNLABELED, Annotation, Dataset, Example
from signlens.datasets.elan.document import read_eaf
from signlens.datasets.elan.reader import ElanReader, MissingVideoError
from signlens.datasets.elan.text_export import parse_text_export
from signlens.datasets.elan.tiers import is_overlapping
from signlens.datasets.file_index import SEQUENCE_SUFFIXES, FileIndex
from signlens.datasets.tables import (
    TABLE_SUFFIXES,
    find_header,
    parse_span,
    read_table,
    read_text_if_valid,
    warn_of_unused_columns,
)

_SPAN_COLUMNS = ("start", "end", "label")

SpansByVideo = Mapping[Path, Sequence[Example]]
"""A video that an ELAN file links to, but has no annotations for, maps to no examples."""


def read_span_files(index: FileIndex, dataset: Dataset, tier_pattern: str | None) -> SpansByVideo:
    """Read .eaf files, then the tables and ELAN exports of the videos that those do not annotate."""
    reader = ElanReader(index, dataset, tier_pattern)
    examples: list[Example] = []
    for path in index.list_annotation_files({".eaf"}):
        index.used_files.add(path)
        with dataset.collect_errors():
            examples += reader.read_document(read_eaf(path))
    eaf_videos = {example.path for example in examples}
    has_videos = index.is_restricted or index.list_files(SEQUENCE_SUFFIXES)
    for path in index.list_annotation_files({*TABLE_SUFFIXES, ".txt"}) if has_videos else []:
        with dataset.collect_errors():
            examples += _read_text_file(path, index, dataset, reader, eaf_videos)
    reader.report_tiers()
    spans_by_video: dict[Path, list[Example]] = {video: [] for video in sorted(reader.linked_videos)}
    for example in dict.fromkeys(examples):
        spans_by_video.setdefault(example.path, []).append(example)
    return spans_by_video


def clear_container_labels(examples: Sequence[Example], spans_by_video: SpansByVideo) -> list[Example]:
    """Remove directory labels such as `videos`: those of annotated videos that no span confirms."""
    span_labels = {span.label.casefold() for spans in spans_by_video.values() for span in spans}
    names = {e.label for e in examples if e.path in spans_by_video and e.label.casefold() not in span_labels}
    return [replace(e, annotations=UNLABELED) if e.label in names else e for e in examples]


def apply_spans(dataset: Dataset, spans_by_video: SpansByVideo) -> None:
    """Replace each annotated video in `dataset.examples` by its spans, which inherit its signer and split."""
    examples = []
    overridden_videos: dict[Path, None] = {}
    for example in dataset.examples:
        spans = spans_by_video.get(example.path)
        if spans and example.span:
            overridden_videos[example.path] = None
        if spans and not example.span:
            examples += [
                replace(span, signer=span.signer or example.signer, split=example.split) for span in spans
            ]
        else:
            examples.append(example)
    dataset.examples = examples
    dataset.add_warning(
        "cut by the spans in the metadata, not by their own annotation file", overridden_videos
    )
    dataset.errors += _find_overlaps(examples)


def _read_text_file(
    path: Path, index: FileIndex, dataset: Dataset, reader: ElanReader, eaf_videos: set[Path]
) -> list[Example]:
    """Read a table of spans or an ELAN export. Any other file is left unused."""
    if path.stem.lower() == "metadata":
        return []
    video = index.find_media_file(path.stem, path, SEQUENCE_SUFFIXES)
    if video in eaf_videos:
        return []
    text = read_text(path) if video or path == index.named_file else read_text_if_valid(path)
    if find_header(text, ["start", "end"]):
        return _read_span_table(path, video, index, dataset) if video else []
    if find_header(text, ["file_name", "label"]):
        return []
    examples = []
    for document in parse_text_export(path, text, dataset.errors):
        if not eaf_videos.isdisjoint(reader.find_videos(document).values()):
            continue
        index.used_files.add(path)
        try:
            examples += reader.read_document(document)
        except MissingVideoError as error:
            # A corpus often contains exports that were made for analysis.
            (dataset.errors if path == index.named_file else dataset.warnings).append(str(error))
    return examples


def _read_span_table(path: Path, video: Path, index: FileIndex, dataset: Dataset) -> list[Example]:
    index.used_files.add(path)
    rows = read_table(path, dataset.errors, _SPAN_COLUMNS)
    if not rows:
        raise SignlensError(f"{path}: has no time span")
    warn_of_unused_columns(dataset, path, rows, (*_SPAN_COLUMNS, "signer"))
    examples = []
    for line_number, row in rows:
        with dataset.collect_errors():
            span = parse_span(row, f"{path}:{line_number}")
            if not span or not row["label"]:
                raise SignlensError(f"{path}:{line_number}: a row needs a start, an end and a label")
            examples.append(Example(video, (Annotation(row["label"]),), row.get("signer") or None, span=span))
    return examples


def _find_overlaps(examples: Sequence[Example]) -> Iterator[str]:
    """Yield an error for consecutive spans of one signer that overlap. Two signers may sign at once."""
    spans_by_signer = defaultdict(list)
    for example in examples:
        if example.span:
            spans_by_signer[example.path, example.signer].append((example.span, example.label))
    for (video, _), spans in spans_by_signer.items():
        for (span, label), (next_span, next_label) in itertools.pairwise(sorted(spans)):
            if is_overlapping(span, next_span):
                yield f"{video}: {label}, to {span[1]:g} s, overlaps {next_label}, from {next_span[0]:g} s"
