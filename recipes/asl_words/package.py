"""Builds the model file of signlens-asl-words from a trained checkpoint."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from recipes.asl_words.checkpoints import FINAL_CHECKPOINT, get_fold_checkpoint, load_checkpoint
from recipes.asl_words.corpora import load_wlasl
from recipes.asl_words.synonyms import find_synonyms
from recipes.asl_words.training_sets import SIGNER_FOLDS, assign_classes
from recipes.data import DATA
from signlens.core.manifest import Label, Manifest, Score
from signlens.model import Model
from signlens.recognizers.pose_encoder import PoseEncoderConfig
from signlens.recognizers.prototype_head import PROTOTYPES
from signlens.training.pose_encoder.packaging import build_assets, calibrate_on_clips, describe_labels

MODEL_PATH = Path(__file__).parents[2] / "models/asl-words/src/signlens_asl_words/asl-words.signlens"
THRESHOLD = 0.4
TERMS = "No commercial use: this model was trained on WLASL, whose authors allow none."
_TEST_DESCRIPTION = "1,336 clips of WLASL's test split, which shares signers with training; a synonym counts"
SCORES = [  # from recipes.asl_words.figures
    Score(measure="top-1", value=0.659, data=_TEST_DESCRIPTION),
    Score(measure="top-5", value=0.88, data=_TEST_DESCRIPTION),
]
CREDITS = [
    "WLASL: Dongxu Li, Cristian Rodriguez, Xin Yu and Hongdong Li 2020, C-UDA, no commercial use; "
    "landmarks by way of ethanfarah/live-fingering and AmirKarma/ASL",
    "Webcam signs from GitHub: Neat11/realtime-SignLanguage, Tachionstrahl/SignLanguageRecognition, "
    "VanshikaS-1912/Sign-Language-to-Text-Translation, tamtridung/ASL_SignWish, traduttore/traduttore-model, "
    "Yashwanth-Karumanchi/Detectron--A-user-friendly-sign-language-translator and "
    "victor-nasc/LIBRAS-Recognition; MIT, CC0, CC BY 3.0 and Apache-2.0",
    "Letter handshapes from GitHub: Siruyy/realtime-asl-recognizer, "
    "creepyvampire/Sign-Language-Translator, rayrednet/Sign-Language-Translator, "
    "nejohnson2/real-time-asl-translator, Goktugg0/SignLanguageTranslator, Dhivyeshp/ASL-TFLite-Translator "
    "and ts42a/asl-landmark-classifier; MIT and Apache-2.0",
]


def build_fold_model(fold_index: int) -> Model:
    return build_model(get_fold_checkpoint(fold_index), held_out_signers=SIGNER_FOLDS[fold_index])


def build_model(
    checkpoint_path: Path, config: PoseEncoderConfig | None = None, held_out_signers: Collection[str] = ()
) -> Model:
    """Without `config`, the model is calibrated on `held_out_signers`, whom the checkpoint has not seen."""
    network, classes = load_checkpoint(checkpoint_path)
    classes = [key for key in classes if "/" not in key[0]]
    glosses = sorted({label for label, _ in classes})
    label_indices = np.searchsorted(glosses, [label for label, _ in classes]).tolist()
    entries = [entry for entry in load_wlasl(DATA) if entry.split != "test"]
    held_out = [entry for entry in entries if entry.clip.signer in held_out_signers]
    entries = [entry for entry in entries if entry not in held_out]
    clips = assign_classes(entries, classes)
    assets = build_assets(network, label_indices, clips)
    if config is None:
        config = calibrate_on_clips(network, assets, assign_classes(held_out, classes))

    clip_counts = np.bincount(
        [index for clip in clips for index in clip.class_indices], minlength=len(classes)
    )
    main_classes = {label_indices[index]: index for index in np.argsort(clip_counts, kind="stable")}
    prototypes = assets[PROTOTYPES][[main_classes[index] for index in range(len(glosses))]].astype(np.float32)
    synonyms = find_synonyms(glosses, prototypes, entries)
    labels = [Label(name=gloss, synonyms=synonyms[gloss]) for gloss in glosses]
    labels, motions = describe_labels(labels, label_indices, clips)
    letters = tuple(gloss for gloss in glosses if len(gloss) == 1)
    manifest = Manifest(
        architecture="pose-encoder",
        config=config.model_copy(update={"lookup_only_labels": letters}),
        labels=labels,
        threshold=THRESHOLD,
        name="asl-words",
        description="About 2,000 words of American Sign Language, in their dictionary forms.",
        terms=TERMS,
        credits=CREDITS,
        scores=SCORES,
    )
    return Model(manifest, assets | motions)


if __name__ == "__main__":
    build_model(FINAL_CHECKPOINT, build_fold_model(0).manifest.get_config(PoseEncoderConfig)).save(MODEL_PATH)
