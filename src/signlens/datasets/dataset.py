"""The types that every data set format is read into."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from signlens.core.arrays import Box
from signlens.core.errors import SignlensError
from signlens.media import POSE_SUFFIX, Clip

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
_SPLITS_BY_NAME: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "validation", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
BACKGROUND_LABEL = ""
_MAX_LISTED_NAMES = 3


@dataclass(frozen=True, slots=True)
class Annotation:
    label: str
    box: Box | None = None
    """x1, y1, x2, y2, normalized to 0..1 of the upright image."""
    is_polygon: bool = field(default=False, compare=False, repr=False)
    """Whether `box` is the bounding box of a polygon."""

    def get_pixel_box(self, size: tuple[int, int]) -> Box | None:
        """Return `box` in pixels of an image whose `size` is (width, height)."""
        if self.box is None:
            return None
        width, height = size
        x1, y1, x2, y2 = self.box
        return x1 * width, y1 * height, x2 * width, y2 * height


UNLABELED = (Annotation(""),)
"""The annotations of a media file for which no label has been read yet."""


@dataclass(frozen=True, slots=True)
class Example:
    path: Path
    """An image, a video, or a directory of frames."""
    annotations: tuple[Annotation, ...]
    """The signs that it shows; empty for a background example."""
    signer: str | None = None
    split: Split | None = None
    span: tuple[float, float] | None = None
    """Start and end in seconds, if the example is part of a longer video."""
    clip: Clip | None = None
    """In-memory landmarks; `path` is then only a display name."""
    transcript: tuple[str, ...] | None = None
    """The reference tokens of an uncut recording or a fingerspelled word, in time order."""

    def __str__(self) -> str:
        return f"{self.path} at {self.span[0]:g} to {self.span[1]:g} s" if self.span else str(self.path)

    @property
    def label(self) -> str:
        """The label of the first annotation, or BACKGROUND_LABEL if there is none."""
        return self.annotations[0].label if self.annotations else BACKGROUND_LABEL

    @property
    def is_landmarks(self) -> bool:
        """Whether it is a `Clip` or a `.pose` file, which have no images."""
        return self.clip is not None or self.path.suffix.lower() == POSE_SUFFIX

    @property
    def is_continuous(self) -> bool:
        """Whether it holds several signs with unknown times. Such an example is scored, never trained on."""
        return self.transcript is not None and len(self.transcript) > 1


@dataclass
class Dataset:
    examples: list[Example] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Faults that prevent training. Each names a file, a line where there is one, and the cause."""
    warnings: list[str] = field(default_factory=list)
    """Input that was skipped, and assumptions that were made."""

    @property
    def labels(self) -> list[str]:
        return list_labels(self.examples)

    def normalize_labels(self, known_labels: Iterable[str] = ()) -> "Dataset":
        """Give canonically equivalent labels one spelling: that in `known_labels`, or else the first seen."""
        spellings = {get_label_key(label): label for label in known_labels}

        def normalize_annotation(annotation: Annotation) -> Annotation:
            label = spellings.setdefault(get_label_key(annotation.label), annotation.label)
            return replace(annotation, label=label)

        examples = [
            replace(example, annotations=tuple(map(normalize_annotation, example.annotations)))
            for example in self.examples
        ]
        return replace(self, examples=examples)

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Append a SignlensError to `errors` and continue, so that all faults are reported in one run."""
        try:
            yield
        except SignlensError as error:
            self.errors.append(str(error))

    def add_warning(self, message: str, items: Iterable[object]) -> None:
        """Append one warning that lists `items`, unless there are none."""
        if names := [str(item) for item in items]:
            self.warnings.append(f"{message}: {format_truncated_list(names)}")


def list_labels(examples: Iterable[Example]) -> list[str]:
    return sorted({annotation.label for example in examples for annotation in example.annotations})


def get_label_key(label: str) -> str:
    """Return the NFC form of `label`. macOS stores file names in NFD."""
    return unicodedata.normalize("NFC", label)


def parse_split(name: str) -> Split | None:
    """Parse a name such as `Train`, `val` or `test2017`. Returns None for any other."""
    return _SPLITS_BY_NAME.get(re.sub(r"\d{4}$", "", name.strip().lower()))


def find_split(names: Iterable[str]) -> Split | None:
    """Return the first split among `names`."""
    return next(filter(None, map(parse_split, names)), None)


def find_split_in_name(name: str) -> Split | None:
    """Return the split that is a word of `name`, as in `instances_val2017` or `obj_train_data`."""
    return find_split(re.split(r"[\s_.-]", name))


def format_truncated_list(names: Sequence[str]) -> str:
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def raise_errors(errors: list[str]) -> None:
    if errors:
        raise SignlensError("\n".join(errors))
