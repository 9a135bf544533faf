"""Auto-labelling: adds boxes to a data set, around the hands that the hand detector finds."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from signlens.core.errors import SignlensError
from signlens.core.files import write_text
from signlens.core.manifest import Manifest
from signlens.core.parallel import Progress, map_in_threads
from signlens.datasets import Annotation, Data, Dataset, Example, read_dataset
from signlens.datasets.dataset import format_truncated_list, list_labels, raise_errors
from signlens.datasets.pose_extraction import extract_dataset_poses
from signlens.datasets.writing import BOX_WRITERS
from signlens.media import open_photo
from signlens.outputs.formats import add_byte_order_mark, format_csv_rows
from signlens.outputs.media_files import write_photo
from signlens.recognizers.handshape_head import DEFAULT_BOX_MARGINS, compute_sign_box
from signlens.training.instances import match_annotations
from signlens.training.label_stats import compute_box_margins
from signlens.training.labels import build_labels
from signlens.training.settings import Settings

log = logging.getLogger("signlens")
NOTICE = (
    "These boxes are model-labelled: signlens drew them around the hands that it found, and no person\n"
    "has checked them. Images in which it found no hand have no box; draw those in LabelImg.\n"
)
_MAX_STEM_LENGTH = 60
_MARGIN_SAMPLE_SIZE = 200


def write_labeled_dataset(
    data: Data, output_directory: Path, output_format: str, progress: Progress
) -> tuple[int, list[Path]]:
    """Write upright copies with label files into the empty `output_directory`, one subdirectory per split.

    Returns the number of labelled images, and the paths of the copies in which a hand was not found.
    """
    dataset = read_dataset(data)
    for warning in dataset.warnings:
        log.warning(warning)
    labels = [label.name for label in build_labels(dataset.labels, Settings()) if not label.is_background]
    annotations = _predict_annotations(dataset.examples, labels, dataset.errors, progress)

    def copy_example(item: tuple[int, Example]) -> tuple[Example, tuple[int, int]]:
        index, example = item
        stem = re.sub(r"[^\w.-]", "_", example.path.stem)[:_MAX_STEM_LENGTH]
        path = output_directory / (example.split or "") / f"{index:05}_{stem}.jpg"
        photo = open_photo(example.path, reduce=False)
        write_photo(path, photo.image)
        copy = replace(example, path=path, annotations=tuple(filter(None, annotations[example])))
        return copy, photo.original_size

    sizes_by_directory: dict[Path, dict[Example, tuple[int, int]]] = defaultdict(dict)
    unlabeled_paths = []
    copies = zip(annotations, map_in_threads(copy_example, enumerate(annotations)), strict=True)
    for completed_count, (original, (copy, size)) in enumerate(copies, 1):
        if None in annotations[original]:
            unlabeled_paths.append(copy.path)
        else:
            sizes_by_directory[copy.path.parent][copy] = size
        progress("Copying", completed_count, len(annotations))
    for directory, sizes in sizes_by_directory.items():
        BOX_WRITERS[output_format](directory, sizes, labels)
    labeled_examples = [example for sizes in sizes_by_directory.values() for example in sizes]
    if output_format == "yolo":
        _write_yolo_config(output_directory, labeled_examples, labels)
    if any(example.signer for example in labeled_examples):
        rows = [[e.path.relative_to(output_directory).as_posix(), e.signer] for e in labeled_examples]
        csv_text = format_csv_rows([["file_name", "signer"], *rows])
        write_text(output_directory / "metadata.csv", add_byte_order_mark(csv_text))
    write_text(output_directory / "README.txt", NOTICE)
    return len(labeled_examples), unlabeled_paths


def _write_yolo_config(directory: Path, examples: Iterable[Example], labels: Sequence[str]) -> None:
    """Write data.yaml. It invents no validation split: data without splits is all `train`."""
    splits = {example.split for example in examples}
    keys = {"train": "train", "valid": "val", "test": "test"}
    config = {key: str(split) for split, key in keys.items() if split in splits} or {"train": "."}
    content = {**config, "nc": len(labels), "names": dict(enumerate(labels))}
    write_text(directory / "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False))


def add_missing_boxes(dataset: Dataset, manifest: Manifest, progress: Progress) -> Dataset:
    """Examples that have boxes are unchanged. Those in which no hand is found are dropped."""
    labels = [label.name for label in manifest.labels if not label.is_background]
    unboxed_examples = [
        e for e in dataset.examples if not all(annotation.box for annotation in e.annotations)
    ]
    if not unboxed_examples:
        return dataset
    # New boxes get the same margins around the hand as the existing ones.
    boxed_examples = [e for e in dataset.examples if any(annotation.box for annotation in e.annotations)]
    sample = boxed_examples[:: 1 + len(boxed_examples) // _MARGIN_SAMPLE_SIZE]
    instances = match_annotations(extract_dataset_poses(sample, 0, [], progress))
    margins = (
        compute_box_margins([instance for instance in instances if instance.hands]) or DEFAULT_BOX_MARGINS
    )
    annotations = _predict_annotations(unboxed_examples, labels, list(dataset.errors), progress, margins)
    replacements = {
        example: replace(example, annotations=tuple(filter(None, predicted)))
        for example, predicted in annotations.items()
        if None not in predicted
    }
    dropped_names = [str(example) for example in annotations if example not in replacements]
    examples = [replacements.get(e, e) for e in dataset.examples if e in replacements or e not in annotations]
    if missing_labels := sorted({*labels} - {*list_labels(examples)}):
        raise SignlensError(
            f"no hand was found in any image of {format_truncated_list(missing_labels)}; "
            "draw their boxes in LabelImg"
        )
    log.info(f"{len(replacements)} images had no boxes; theirs are model-labelled, as by signlens label")
    if dropped_names:
        log.warning(
            f"no hand was found in {len(dropped_names)} images, which are skipped: "
            f"{format_truncated_list(dropped_names)}"
        )
    return replace(dataset, examples=examples)


def _predict_annotations(
    examples: Sequence[Example],
    labels: Collection[str],
    errors: list[str],
    progress: Progress,
    margins: Sequence[float] = DEFAULT_BOX_MARGINS,
) -> dict[Example, list[Annotation | None]]:
    """Return annotations with xyxy boxes normalized to 0..1; None for a sign whose hand is not found."""
    poses = extract_dataset_poses(examples, 0, errors, progress)
    raise_errors(errors + [f"{e}: a clip; only photos get boxes" for e in poses if poses[e].is_clip])
    annotations: dict[Example, list[Annotation | None]] = {example: [] for example in poses}
    for instance in match_annotations(poses):
        if instance.label not in labels:
            continue
        width, height = size = poses[instance.example].image_size
        box = instance.box or (compute_sign_box(instance.hands, margins, size) if instance.hands else None)
        annotation = None
        if box:
            annotation = Annotation(
                instance.label, (box[0] / width, box[1] / height, box[2] / width, box[3] / height)
            )
        annotations[instance.example].append(annotation)
    return annotations
