"""`read_dataset`: applies the reader of each format, and reports the files that none of them used."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.datasets.box_tables import read_box_tables
from signlens.datasets.boxes import apply_exif_orientation, merge_annotated_images
from signlens.datasets.coco import read_coco
from signlens.datasets.cvat import read_cvat
from signlens.datasets.dataset import UNLABELED, Annotation, Dataset, Example, get_label_key, parse_split
from signlens.datasets.directories import read_label_directories
from signlens.datasets.file_index import FileIndex, get_absolute_path
from signlens.datasets.frame_directories import join_frames
from signlens.datasets.metadata import apply_metadata
from signlens.datasets.spans import SpansByVideo, apply_spans, clear_container_labels, read_span_files
from signlens.datasets.split_lists import read_split_lists
from signlens.datasets.voc import read_voc
from signlens.datasets.yolo import read_yolo
from signlens.media import SUFFIXES, UNSUPPORTED_SUFFIXES, Clip

Location = str | os.PathLike[str]
Data = Location | Sequence[Location | Clip] | Dataset

_BOX_READERS = (read_coco, read_cvat, read_voc, read_box_tables, read_yolo)  # in order of precedence
_ANNOTATION_SUFFIXES = {".yaml", ".yml", ".data", ".names", ".json", ".xml", ".csv", ".tsv", ".txt", ".eaf"}
# Documentation, code, models, audio, and the preferences, backups and caches of annotation tools.
_NON_DATA_FILE = re.compile(
    r"(readme|licen[cs]e|notice|citation|thumbs\.db|desktop\.ini).*"
    r"|.*\.(md|pdf|py|ipynb|signlens|pt|onnx|wav|pfsx|00[1-5]|cache)",
    re.IGNORECASE,
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def read_dataset(data: Data, *, tier: str | None = None) -> Dataset:
    """Read directories, annotation files and `Clip`s. Faults are collected in the result's `errors`.

    If an annotation file is named, no other file of its kind is read. `tier` selects ELAN tiers by a name or
    by comma-separated globs; the default is the gloss tiers.
    """
    if isinstance(data, Dataset):
        return data
    sources = [data] if isinstance(data, str | os.PathLike) else list(data)
    dataset = Dataset(
        [_convert_clip(clip, index) for index, clip in enumerate(sources) if isinstance(clip, Clip)]
    )
    seen_keys: set[tuple[str, object]] = set()
    for path in (Path(source) for source in sources if not isinstance(source, Clip)):
        with dataset.collect_errors():
            part = _read_location(path, tier)
            dataset.errors += part.errors
            dataset.warnings += part.warnings
            keys = [(get_absolute_path(example.path), example.span) for example in part.examples]
            dataset.examples += [
                e for e, key in zip(part.examples, keys, strict=True) if key not in seen_keys
            ]
            seen_keys.update(keys)
    examples_by_label = {a.label: example for example in dataset.examples for a in example.annotations}
    dataset.errors += [
        f"{example}: the label {label!r} has a control character"
        for label, example in examples_by_label.items()
        if _CONTROL_CHARACTER.search(label)
    ]
    _normalize_signers(dataset)
    return dataset.normalize_labels()


def _normalize_signers(dataset: Dataset) -> None:
    """Convert signers to NFC, and warn of similar names: one person under two names leaks across folds."""
    dataset.examples = [
        replace(e, signer=get_label_key(e.signer)) if e.signer else e for e in dataset.examples
    ]
    signers_by_key = defaultdict(list)
    for signer in sorted({example.signer for example in dataset.examples if example.signer}):
        signers_by_key[unicodedata.normalize("NFKC", signer).casefold().strip(" .")].append(signer)
    dataset.add_warning(
        "similar names are treated as different signers",
        (" and ".join(signers) for signers in signers_by_key.values() if len(signers) > 1),
    )


def _convert_clip(clip: Clip, index: int) -> Example:
    split = parse_split(clip.split) if clip.split else None
    if clip.split and not split:
        raise SignlensError(f"clip {index}: split must be train, valid or test, not {clip.split}")
    annotations = () if clip.label == "" else (Annotation(str(clip.label)),)
    signer = None if clip.signer is None else str(clip.signer)
    return Example(Path(f"clip {index}"), annotations, signer, split, clip=clip)


def _create_index(path: Path) -> FileIndex:
    if not path.is_file():
        return FileIndex(path)
    if path.suffix.lower() not in _ANNOTATION_SUFFIXES:
        raise SignlensError(
            f"{path}: a data set is an annotation file or a directory, such as one of label directories"
        )
    # The media of annotations/train.json are beside that directory.
    if path.absolute().parent.name.lower() in ("annotations", "annotation", "labels"):
        path = path if len(path.parts) > 1 and ".." not in path.parts else Path(get_absolute_path(path))
        return FileIndex(path.parent.parent, path)
    return FileIndex(path.parent, path)


def _read_location(path: Path, tier: str | None) -> Dataset:
    index, dataset = _create_index(path), Dataset()
    box_examples, spans_by_video = _read_annotation_files(index, dataset, tier)
    if index.is_restricted and index.named_file not in index.used_files and not dataset.errors:
        # The named file may be metadata or a list, which accompany the labels of any format.
        index.is_restricted, dataset = False, Dataset()
        box_examples, spans_by_video = _read_annotation_files(index, dataset, tier)
    for video in spans_by_video:
        index.add_file(video)
    if not index.list_files(SUFFIXES | UNSUPPORTED_SUFFIXES) and not box_examples and not dataset.errors:
        raise SignlensError(f"{index.root}: contains no photos or videos")

    if box_examples or index.is_restricted:
        examples_by_path = {path: Example(path, UNLABELED) for path in index.list_files(SUFFIXES)}
        examples_by_path |= {example.path: example for example in box_examples}
        dataset.examples = list(examples_by_path.values())
        _apply_split_lists(dataset, index, uses_directory_names=True)
    else:
        dataset.examples = clear_container_labels(read_label_directories(index, dataset), spans_by_video)
        _apply_split_lists(dataset, index, uses_directory_names=False)
        dataset.examples = join_frames(dataset.examples, dataset)
    apply_metadata(dataset, index, spans_by_video.keys())
    apply_spans(dataset, spans_by_video)

    dataset.examples = _drop_landmark_copies(dataset.examples)
    unlabeled_paths = [example.path for example in dataset.examples if example.annotations == UNLABELED]
    dataset.examples = [example for example in dataset.examples if example.annotations != UNLABELED]
    if not dataset.errors:  # an error may explain why a file has no label
        dataset.add_warning("skipped, with no label", unlabeled_paths)
    _report_unused_files(index, dataset)
    if not dataset.examples and not dataset.errors:
        reasons = "".join(f"; {warning}" for warning in dataset.warnings)
        dataset.errors.append(
            f"{path}: no labels; put each sign's files in a directory named for the sign{reasons}"
        )
    return dataset


def _drop_landmark_copies(examples: Sequence[Example]) -> list[Example]:
    """Keep one of v.mp4 and v.pose: the one with more annotation, or else the one with images."""

    def rank_example(example: Example) -> tuple[bool, ...]:
        is_labeled = example.annotations != UNLABELED
        return is_labeled, example.span is not None, example.signer is not None, not example.is_landmarks

    if not any(example.is_landmarks for example in examples):
        return list(examples)
    best_examples = {example.path.with_suffix(""): example for example in sorted(examples, key=rank_example)}
    return [
        example
        for example in examples
        if example.is_landmarks == best_examples[example.path.with_suffix("")].is_landmarks
    ]


def _read_annotation_files(
    index: FileIndex, dataset: Dataset, tier: str | None
) -> tuple[list[Example], SpansByVideo]:
    images = [image for read in _BOX_READERS for image in apply_exif_orientation(read(index, dataset))]
    return merge_annotated_images(images, dataset), read_span_files(index, dataset, tier)


def _apply_split_lists(dataset: Dataset, index: FileIndex, *, uses_directory_names: bool) -> None:
    """A split from an annotation file has precedence over a list, and a list over a directory's name."""
    named_file = index.named_file
    is_named_list = named_file is not None and named_file.suffix.lower() == ".txt" and not index.is_restricted
    index.is_restricted |= is_named_list
    listed_splits = read_split_lists(index, dataset)
    for position, example in enumerate(dataset.examples):
        listed_split = listed_splits.get(example.path)
        if uses_directory_names:
            split = example.split or listed_split or index.get_directory_split(example.path)
        else:
            split = listed_split or example.split
        annotations = UNLABELED if is_named_list and not listed_split else example.annotations
        dataset.examples[position] = replace(example, annotations=annotations, split=split)


def _report_unused_files(index: FileIndex, dataset: Dataset) -> None:
    if index.named_file and index.named_file not in index.used_files and not dataset.errors:
        dataset.errors.append(
            f"{index.named_file}: not in a supported annotation format, or it matches no media file"
        )
        dataset.examples.clear()
    paths_by_suffix = defaultdict(list)
    for path in index.list_files():
        suffix = path.suffix.lower()
        if (
            suffix not in SUFFIXES
            and path not in index.used_files
            and not _NON_DATA_FILE.fullmatch(path.name)
        ):
            paths_by_suffix[suffix].append(path)
    # One warning for each suffix, so that a truncated list does not hide a kind of file.
    for suffix, paths in paths_by_suffix.items():
        if suffix in UNSUPPORTED_SUFFIXES:
            dataset.add_warning(
                f"skipped, since the format {suffix} is not supported; convert it to JPEG or MP4", paths
            )
        else:
            dataset.add_warning("files not read", paths)
