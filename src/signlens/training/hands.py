"""`--arch hands`: selects the classifier that suits the data and the base model.

Photos alone train a handshape classifier, whose decoders follow fast spelling. With clips, still and
moving signs share one prototype head.
"""

from collections.abc import Mapping
from dataclasses import replace

from signlens.core.errors import SettingError
from signlens.core.parallel import Progress
from signlens.datasets.dataset import Dataset, Example, list_labels
from signlens.datasets.pose_extraction import ExtractedPoses
from signlens.model import Model
from signlens.recognizers.crops import CROP_GRAPH
from signlens.training.handshape.trainer import HandsTrainer, extract_training_poses
from signlens.training.instances import match_annotations
from signlens.training.label_stats import find_mirror_pairs
from signlens.training.labels import create_manifest
from signlens.training.motion.trainer import PrototypeTrainer
from signlens.training.settings import HandsSettings
from signlens.training.validation import MistakeCallback


def train_hands(
    settings: HandsSettings,
    dataset: Dataset,
    base_model: Model | None,
    progress: Progress,
    on_mistake: MistakeCallback,
) -> Model:
    # This raises for a setting that names an unknown label, before the slow extraction.
    manifest = create_manifest(dataset.labels, settings, base_model.manifest if base_model else None)
    poses = extract_training_poses(dataset, settings, progress)
    photo_poses = {example: extracted for example, extracted in poses.items() if not extracted.is_clip}
    has_clips = len(photo_poses) < len(poses)
    has_images = not any(example.is_landmarks for example in photo_poses)
    is_fine_tunable = base_model is None or (has_images and _supports_replay(base_model))
    if settings.use_cnn and (has_clips or not has_images or base_model):
        raise SettingError("cnn=true needs a photo of every example, and cannot be used with --init")
    if is_fine_tunable and not has_clips:
        return HandsTrainer(settings, base_model, progress, on_mistake=on_mistake).train(dataset, poses)

    if is_fine_tunable and _needs_handshape_head(
        settings, photo_poses, manifest.is_fingerspelling, base_model
    ):
        photo_labels = list_labels(photo_poses)
        photo_settings = settings.model_copy(
            update={
                field: {
                    name: value for name, value in getattr(settings, field).items() if name in photo_labels
                }
                for field in ("action", "display", "spoken")
            }
            | ({} if base_model else {"is_fingerspelling": manifest.is_fingerspelling})
        )
        photo_dataset = replace(dataset, examples=list(photo_poses))
        handshape_model = HandsTrainer(photo_settings, base_model, progress, on_mistake=on_mistake).train(
            photo_dataset, photo_poses
        )
        clip_poses = {example: extracted for example, extracted in poses.items() if extracted.is_clip}
        clip_dataset = replace(dataset, examples=list(clip_poses))
        model = PrototypeTrainer(settings, handshape_model, progress, on_mistake).train(
            clip_dataset, clip_poses
        )
        photo_scores = [
            score.model_copy(update={"measure": f"photo {score.measure}"})
            for score in handshape_model.manifest.scores[:1]
        ]
        return Model(
            model.manifest.model_copy(update={"scores": model.manifest.scores + photo_scores}), model.assets
        )
    return PrototypeTrainer(settings, base_model, progress, on_mistake).train(dataset, poses)


def _supports_replay(model: Model) -> bool:
    """Test whether all of `model` can be fine-tuned from its stored statistics."""
    return (
        model.manifest.architecture == "hands"
        and all(label.training_source == "photos" for label in model.manifest.labels)
        and CROP_GRAPH not in model.assets
    )


def _needs_handshape_head(
    settings: HandsSettings,
    photo_poses: Mapping[Example, ExtractedPoses],
    is_fingerspelling: bool,
    base_model: Model | None,
) -> bool:
    """Prototypes ignore handedness, and they are too slow to follow spelling."""
    if not list_labels(photo_poses):
        return False
    if base_model or is_fingerspelling or settings.is_handedness_sensitive:
        return True
    instances = [instance for instance in match_annotations(photo_poses) if instance.hands]
    return settings.is_handedness_sensitive is None and bool(find_mirror_pairs(instances))
