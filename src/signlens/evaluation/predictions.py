"""What a model reads in each example, through the same code as `signlens read`, beside the reference."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from signlens.core.arrays import RgbImage
from signlens.core.boxes import MIN_SCORE
from signlens.core.manifest import Manifest
from signlens.core.parallel import Progress, map_collecting_errors
from signlens.core.results import Reading, Sign
from signlens.datasets.dataset import BACKGROUND_LABEL, Example, raise_errors
from signlens.datasets.opening import open_example
from signlens.datasets.transcripts import tokenize_transcript
from signlens.media import Photo
from signlens.model import Model
from signlens.reader import Reader

ImageTransform = Callable[[RgbImage, Example], RgbImage]


@dataclass(frozen=True)
class ExamplePrediction:
    example: Example
    reading: Reading
    """Its `hands` are kept only if the prediction is wrong."""
    reference: str
    """The example's label or transcript; BACKGROUND_LABEL where nothing should be read."""
    hypothesis: str
    """Equal to `reference` if the prediction is correct; otherwise the label or text that was read."""
    reference_words: Sequence[str] = ()
    """For a video: the words that a correct reading writes."""
    hypothesis_words: Sequence[str] = ()
    """For a video: the words that were written."""
    image_size: tuple[int, int] | None = None
    """A photo's width and height; None for a video."""
    detections: list[Sign] | None = field(default=None, repr=False)
    """For a photo with reference boxes: its signs down to MIN_SCORE, as mAP requires."""
    elapsed_seconds: float = 0

    @property
    def is_correct(self) -> bool:
        return self.hypothesis == self.reference


def predict_examples(
    model: Model,
    examples: Sequence[Example],
    progress: Progress,
    stage: str = "Reading",
    transform_image: ImageTransform | None = None,
) -> list[ExamplePrediction]:
    """Read each of `examples` once. `transform_image` is applied to each photo first."""
    manifest = model.manifest
    example_labels = {example.label for example in examples}
    actions = any(label.optional and label.name in example_labels for label in manifest.labels)
    reader = Reader([model], actions=actions, parallel=True)
    detection_reader = reader
    if any(annotation.box for example in examples for annotation in example.annotations):
        unthresholded = Model(manifest.model_copy(update={"threshold": MIN_SCORE}), model.assets)
        detection_reader = Reader([unthresholded], actions=actions, parallel=True)
    matcher = _ReferenceMatcher(manifest)

    def predict_photo(example: Example, photo: Photo) -> ExamplePrediction:
        if transform_image:
            photo = replace(photo, image=transform_image(photo.image, example))
        detections = None
        if all(annotation.box for annotation in example.annotations):
            reading = detection_reader.read_media(photo, str(example))
            detections = reading.signs
            signs = [sign for sign in detections if sign.score >= manifest.threshold]
            reading = replace(reading, signs=signs) if signs else Reading(reading.source, hands=reading.hands)
        else:
            reading = reader.read_media(photo, str(example))
        prediction = matcher.match_photo(example, reading)
        return replace(prediction, image_size=photo.original_size, detections=detections)

    def predict_example(example: Example) -> ExamplePrediction:
        start_time = time.perf_counter()
        with open_example(example) as media:
            if isinstance(media, Photo):
                prediction = predict_photo(example, media)
            else:
                prediction = matcher.match_video(example, reader.read_media(media, str(example)))
        return replace(prediction, elapsed_seconds=time.perf_counter() - start_time)

    errors: list[str] = []
    predictions = map_collecting_errors(predict_example, examples, errors, progress, stage)
    raise_errors(errors)
    return list(predictions.values())


class _ReferenceMatcher:
    """Expresses an example's reference and a reading in the same terms."""

    def __init__(self, manifest: Manifest) -> None:
        self._background_labels = manifest.background_labels | {BACKGROUND_LABEL}
        self._action_labels = {label.name for label in manifest.labels if label.action}
        self._texts = {label.name: label.text for label in manifest.labels}
        self._names = {text: name for name, text in self._texts.items()}
        self._synonyms = {
            synonym: label.name
            for label in manifest.labels
            for synonym in label.synonyms
            if synonym not in self._texts
        }
        self._texts |= {synonym: self._texts[name] for synonym, name in self._synonyms.items()}
        self._equivalent_texts = {
            label.text: {self._texts[synonym] for synonym in label.synonyms} for label in manifest.labels
        }
        self._letters = {label.name for label in manifest.labels if manifest.is_letter(label)}
        self._letter_texts = {name.casefold(): self._texts[name] for name in sorted(self._letters)}

    def match_photo(self, example: Example, reading: Reading) -> ExamplePrediction:
        """In a photo of several signs, any of them is a correct best sign."""
        hypothesis = reading.signs[0].label if reading.signs else BACKGROUND_LABEL
        is_annotated = any(annotation.label == hypothesis for annotation in example.annotations)
        reference = hypothesis if is_annotated else self._get_reference(example)
        if reference == hypothesis:
            reading = replace(reading, hands=[])
        return ExamplePrediction(example, reading, reference, hypothesis)

    def match_video(self, example: Example, reading: Reading) -> ExamplePrediction:
        """A video is correct if exactly the reference's words are written."""
        reference = self._get_reference(example)
        if reference in self._action_labels:  # an action writes no text
            reference_words = [reference]
            hypothesis_words = [sign.label for sign in reading.signs]
        else:
            reference_words = self._build_reference_words(example)
            hypothesis_words = [self._resolve_synonym(word.text, reference_words) for word in reading.words]
        if example.transcript is not None:
            reference = self._join_words(reference_words)
        hypothesis = reference if hypothesis_words == reference_words else self._join_words(hypothesis_words)
        return ExamplePrediction(example, reading, reference, hypothesis, reference_words, hypothesis_words)

    def _resolve_synonym(self, word: str, reference_words: Sequence[str]) -> str:
        """Return the reference word that has the same sign as `word`, if there is one."""
        matches = (text for text in reference_words if word in self._equivalent_texts.get(text, ()))
        return word if word in reference_words else next(matches, word)

    def _join_words(self, words: Sequence[str]) -> str:
        """A label's display text is replaced by its name, so that photos and videos share their classes."""
        return " ".join(self._names.get(word, word) for word in words)

    def _get_reference(self, example: Example) -> str:
        if example.label in self._background_labels:
            return BACKGROUND_LABEL
        return self._synonyms.get(example.label, example.label)

    def _build_reference_words(self, example: Example) -> list[str]:
        """Consecutive letter labels form one word. A token that is no label is a word as it stands."""
        tokens = example.transcript
        if tokens is None:
            tokens = (example.label,) if example.label in self._texts else tuple(example.label.split())
        words: list[str] = []
        for is_letter, group in itertools.groupby(
            tokenize_transcript(tokens, self._texts), self._letters.__contains__
        ):
            texts = [self._get_text(token) for token in group if token not in self._background_labels]
            words += ["".join(texts)] if is_letter else texts
        return words

    def _get_text(self, token: str) -> str:
        """A fingerspelled word matches the model's letters in either case."""
        if token in self._texts:
            return self._texts[token]
        return "".join(self._letter_texts.get(character.casefold(), character) for character in token)
