"""Routes that describe the models and their signs."""

import io
from typing import Annotated
from urllib.parse import quote

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from signlens.core.landmarks import BONES, FINGERS, INDEX_TIP
from signlens.core.manifest import Label
from signlens.core.model_file import write_model_archive
from signlens.core.packed_motions import unpack_motion
from signlens.model import Model
from signlens.web.registry import ModelRegistry
from signlens.web.vocabularies import Vocabulary, VocabularyStore

MAX_DRAWINGS_PER_REQUEST = 100
STROKE_SCALE = 0.6  # a shorter path leaves room for a larger hand
Frames = list[list[list[list[float]]]]  # frame, hand, landmark, coordinate


class _Schema(BaseModel):
    """The HTTP names are independent of the model file's."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class SignInfo(_Schema):
    label: str
    text: str
    synonyms: list[str]
    is_letter: bool


class ScoreInfo(_Schema):
    metric: str = Field(serialization_alias="measure")
    value: float
    dataset_description: str = Field(serialization_alias="data")


class ConfusionInfo(_Schema):
    reference: str = Field(serialization_alias="truth")
    prediction: str = Field(serialization_alias="answer")
    count: int


class ModelInfo(_Schema):
    id: str
    name: str
    description: str
    terms: str
    """Restrictions on its use."""
    is_default: bool = Field(serialization_alias="is_usual")
    """It reads when a request names no model."""
    can_be_base: bool
    base: str | None
    """For a taught model, the id of the model that it started from."""
    is_fingerspelling: bool = Field(serialization_alias="spelled")
    has_candidates: bool
    """It ranks its signs for a whole clip, as `/api/lookup` needs."""
    signs: list[SignInfo]
    scores: list[ScoreInfo]
    confusions: list[ConfusionInfo]
    credits: list[str]


class ModelList(_Schema):
    models: list[ModelInfo]
    bones: list[tuple[int, int]]
    """The pairs of hand landmarks that are connected."""


class Drawing(_Schema):
    """In palm lengths, as the camera sees a right-handed signer; y is down and a smaller z is nearer."""

    label: str
    frames: Frames
    """The typical hands, 21 points of x, y and optionally z; 7.5 frames a second. Empty for a detector."""
    key_frame: int
    """The index of the frame to show without animation."""
    path_landmark: int
    """The index of the landmark whose path shows the movement."""
    face: tuple[float, float, float] | None
    """The x and y of the face's center, and its width."""
    fingers_over_thumb: int
    """How many fingers, counted from the index finger, cover the thumb."""


def _build_drawing(label: Label) -> Drawing:
    frames = [np.array(hands) for hands in label.motion or [label.pose] if hands]
    # The frame nearest the middle, among those with the most hands.
    key_frame = min(
        range(len(frames)), key=lambda index: (-len(frames[index]), abs(index - len(frames) // 2)), default=0
    )
    path_landmark = INDEX_TIP
    if label.stroke and label.pose:
        pose = np.array(label.pose)
        offsets = np.zeros((len(label.stroke.path), pose.shape[-1]))
        offsets[:, :2] = np.array(label.stroke.path)[:, :2] * STROKE_SCALE
        frames = [pose + offset for offset in offsets]
        key_frame = 0
        path_landmark = int(FINGERS[label.stroke.finger, -1])
    return Drawing(
        label=label.name,
        frames=[hands.round(2).tolist() for hands in frames],
        key_frame=key_frame,
        path_landmark=path_landmark,
        face=label.face,
        fingers_over_thumb=label.fingers_over_thumb,
    )


def _describe_model(
    model_id: str, model: Model, is_default: bool, vocabulary: Vocabulary | None
) -> ModelInfo:
    manifest = model.manifest
    label_names = set(model.labels)
    labels = [label for label in manifest.labels if label.name in label_names]
    return ModelInfo(
        id=model_id,
        name=vocabulary.metadata.name if vocabulary else manifest.name,
        description=manifest.description,
        terms=manifest.terms,
        is_default=is_default,
        can_be_base=vocabulary is None and manifest.architecture == "hands",
        base=(vocabulary.metadata.training or vocabulary.metadata).base if vocabulary else None,
        is_fingerspelling=manifest.is_fingerspelling,
        has_candidates=any(label.training_source != "photos" for label in labels),
        signs=[
            SignInfo(
                label=label.name,
                text=label.text,
                synonyms=label.synonyms,
                is_letter=manifest.is_letter(label),
            )
            for label in labels
        ],
        scores=[
            ScoreInfo(metric=score.measure, value=score.value, dataset_description=score.data)
            for score in manifest.scores
        ],
        confusions=[
            ConfusionInfo(
                reference=confusion.reference, prediction=confusion.prediction, count=confusion.count
            )
            for confusion in manifest.confusions
        ],
        credits=manifest.credits,
    )


def create_router(registry: ModelRegistry, store: VocabularyStore) -> APIRouter:
    router = APIRouter(tags=["models"])

    @router.get("/models")
    def list_models() -> ModelList:
        vocabularies = {vocabulary.id: vocabulary for vocabulary in store.list_vocabularies()}
        models = [
            _describe_model(key, model, key in registry.default_model_ids, vocabularies.get(key))
            for key, model in registry.list_models().items()
        ]
        return ModelList(models=models, bones=BONES)

    @router.get("/models/{key}/drawings")
    def list_drawings(
        key: str, names: Annotated[list[str], Query(alias="label", max_length=MAX_DRAWINGS_PER_REQUEST)]
    ) -> list[Drawing]:
        """One drawing for each `label`, in the same order."""
        model = registry.get_model(key)
        labels = model.manifest.labels
        indices = {label.name: index for index, label in enumerate(labels)}
        if not set(names) <= indices.keys():
            raise HTTPException(404, "There is no such sign.")
        return [
            _build_drawing(unpack_motion(labels[indices[name]], indices[name], model.assets))
            for name in names
        ]

    @router.get("/models/{key}/file", response_class=Response)
    def download_model(key: str) -> Response:
        model = registry.get_model(key)
        content = io.BytesIO()
        write_model_archive(content, model.manifest, model.assets)
        disposition = f"attachment; filename*=UTF-8''{quote(key, safe='')}.signlens"
        return Response(
            content.getvalue(), headers={"Content-Disposition": disposition}, media_type="application/zip"
        )

    return router
