"""Images of wrong predictions, with what the model detected."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from signlens.core.arrays import Box, RgbImage
from signlens.core.poses import PoseSequence
from signlens.core.results import Sign
from signlens.datasets.opening import open_example
from signlens.evaluation.predictions import ExamplePrediction
from signlens.evaluation.tables import BACKGROUND_TEXT
from signlens.media import Photo, Video
from signlens.model import Model
from signlens.outputs.drawing import WHITE, draw_box, draw_skeleton

MAX_MISTAKE_COUNT = 32
TILE_SIZE = 240  # pixels, of the longer side
FILMSTRIP_LENGTH = 5  # frames
MAX_FILMSTRIP_SECONDS = 10
MAX_LISTED_SIGNS = 12


@dataclass(frozen=True)
class Mistake:
    image: str
    """A JPEG in Base64."""
    reference: str
    hypothesis: str
    details: list[str]


def describe_mistakes(model: Model, predictions: Sequence[ExamplePrediction]) -> list[Mistake]:
    """Return the MAX_MISTAKE_COUNT most confident wrong predictions. Their videos are tracked again."""
    wrong = [prediction for prediction in predictions if not prediction.is_correct]
    wrong.sort(key=lambda prediction: -max((sign.score for sign in prediction.reading.signs), default=0))
    return [_describe_mistake(model, prediction) for prediction in wrong[:MAX_MISTAKE_COUNT]]


def _describe_mistake(model: Model, prediction: ExamplePrediction) -> Mistake:
    example = prediction.example
    reading = prediction.reading
    with open_example(example) as media:
        if isinstance(media, Photo):
            image = _render_photo(media, prediction)
        elif isinstance(media, Video):
            image = _render_video(media, model, reading.signs)
        else:
            image = _render_clip(media)
    jpeg = io.BytesIO()
    Image.fromarray(image).save(jpeg, "JPEG", quality=85)
    details = [
        ", ".join(map(_format_sign, reading.signs[:MAX_LISTED_SIGNS])),
        format_example_name(prediction),
    ]
    if reading.candidates:
        candidates = ", ".join(f"{candidate.label} {candidate.score:.0%}" for candidate in reading.candidates)
        details.insert(1, f"Candidates: {candidates}")
    return Mistake(
        base64.b64encode(jpeg.getvalue()).decode(),
        prediction.reference or BACKGROUND_TEXT,
        prediction.hypothesis or BACKGROUND_TEXT,
        list(filter(None, details)),
    )


def format_example_name(prediction: ExamplePrediction) -> str:
    """Return the directory, file name and span. The rest of the path is omitted, since reports get shared."""
    example = prediction.example
    name = "/".join(example.path.parts[-2:])
    return f"{name}, {example.span[0]:g} to {example.span[1]:g} s" if example.span else name


def _format_sign(sign: Sign) -> str:
    span = "" if sign.start is None else f" at {sign.start:.1f} to {sign.end:.1f} s"
    return f"{sign.label} {sign.score:.0%}{span}"


def _render_photo(photo: Photo, prediction: ExamplePrediction) -> RgbImage:
    size = photo.original_size
    boxes = [box for annotation in prediction.example.annotations if (box := annotation.get_pixel_box(size))]
    hands = [hand.points for hand in prediction.reading.hands]
    return _render_tile(photo.image, max(size), hands, prediction.reading.signs, boxes)


def _render_video(video: Video, model: Model, signs: Sequence[Sign]) -> RgbImage:
    """Evenly spaced frames side by side, each with its hands and the sign written for that time."""
    interval = min(video.duration or MAX_FILMSTRIP_SECONDS, MAX_FILMSTRIP_SECONDS) / FILMSTRIP_LENGTH
    stream = model.stream()
    tiles: list[RgbImage] = []
    for frame in video.frames:
        hands = [hand.points for hand in stream.push(frame.image, frame.timestamp).hands]
        if frame.timestamp >= len(tiles) * interval:
            active_signs = [sign for sign in signs if (sign.start or 0) <= frame.timestamp <= (sign.end or 0)]
            tiles.append(_render_tile(frame.image, max(frame.image.shape), hands, active_signs))
        if len(tiles) == FILMSTRIP_LENGTH:
            break
    return np.hstack([tile for tile in tiles if tile.shape == tiles[0].shape])


def _render_clip(clip: PoseSequence) -> RgbImage:
    """Evenly spaced frames of landmarks, on one scale that fits the whole clip."""
    points = clip.points[..., :2]
    visible = points[np.isfinite(points).all(axis=-1)]
    origin = visible.min(axis=0) if len(visible) else np.zeros(2)
    extent = float(np.ptp(visible, axis=0).max()) if len(visible) else 0
    background = np.full((TILE_SIZE, TILE_SIZE, 3), 64, np.uint8)
    frames = points[np.linspace(0, len(points) - 1, FILMSTRIP_LENGTH, dtype=int)] - origin
    return np.hstack(
        [
            _render_tile(background, extent or 1, [hand for hand in hands if np.isfinite(hand).all()])
            for hands in frames
        ]
    )


def _render_tile(
    image: RgbImage,
    longer_side: float,
    hands: Sequence[np.ndarray],
    signs: Sequence[Sign] = (),
    reference_boxes: Sequence[Box] = (),
) -> RgbImage:
    """Resize `image` to TILE_SIZE and draw on it. In the coordinates given, it measures `longer_side`."""
    height, width = (max(1, round(side * TILE_SIZE / max(image.shape[:2]))) for side in image.shape[:2])
    tile = np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    scale = TILE_SIZE / longer_side
    for box in reference_boxes:
        x1, y1, x2, y2 = (round(coordinate * scale) for coordinate in box)
        cv2.rectangle(tile, (x1, y1), (x2, y2), WHITE)
    for points in hands:
        draw_skeleton(tile, points[:, :2] * scale, 1, WHITE)
    for sign in signs:
        left, top, right, bottom = (coordinate * scale for coordinate in sign.box)
        draw_box(tile, (left, top, right, bottom), sign.label)
    return tile
