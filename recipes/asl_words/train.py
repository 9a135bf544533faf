"""Trains the asl-words network in two stages, and writes a checkpoint after each.

The first stage holds out whole signers, on whom its checkpoint is measured and calibrated. The second adds
them. WLASL's test split is never read.
"""

import argparse
from dataclasses import replace

import torch

from recipes.asl_words.checkpoints import (
    CHECKPOINT_DIRECTORY,
    FINAL_CHECKPOINT,
    get_fold_checkpoint,
    load_checkpoint,
    save_checkpoint,
)
from recipes.asl_words.corpora import load_wlasl
from recipes.asl_words.training_sets import SIGNER_FOLDS, create_words_set
from recipes.data import DATA
from signlens.cli.terminal import show_progress
from signlens.networks.pose_encoder import EncoderConfig, PoseClassifier
from signlens.training.pose_encoder.augmentation import AugmentationConfig
from signlens.training.pose_encoder.fitting import FitConfig, fit_classifier
from signlens.training.pose_encoder.losses import LossConfig
from signlens.training.pose_encoder.task import TaskConfig
from signlens.training.pose_encoder.windows import WindowConfig

NETWORK = EncoderConfig(width=192, stage_count=2, embedding_size=192, drop_path=0.05, dropout=0.15)
TASK = TaskConfig(
    batch_size=96,
    windows=WindowConfig(isolated_probability=0.12),
    augmentation=AugmentationConfig(shape_strength=0.8, position_strength=0.8),
    loss=LossConfig(scale=20, margin=0.1),
)
FIRST_STAGE = FitConfig(step_count=3800, task=TASK, learning_rate=5e-3, final_learning_rate_fraction=0.4)
SECOND_STAGE = FitConfig(step_count=12_000, task=TASK, learning_rate=2.5e-3, seed=1)


def train_network(device: str, fold_index: int, is_first_stage_only: bool) -> None:
    """An interrupted stage resumes from its last checkpoint."""
    training_set = create_words_set([entry for entry in load_wlasl(DATA) if entry.split != "test"], DATA)
    first_clips = [clip for clip in training_set.clips if clip.signer not in SIGNER_FOLDS[fold_index]]
    stages = [(get_fold_checkpoint(fold_index), first_clips, FIRST_STAGE)]
    if not is_first_stage_only:
        stages.append((FINAL_CHECKPOINT, training_set.clips, SECOND_STAGE))
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = PoseClassifier(NETWORK, len(training_set.classes))
    CHECKPOINT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for path, clips, config in stages:
        if not path.exists():
            resume_path = path.with_stem(f"{path.stem}-partial")
            with show_progress() as progress:
                trained = fit_classifier(
                    network, clips, replace(config, device=device), resume_path, progress
                )
            save_checkpoint(path, trained, training_set.classes)
            resume_path.unlink(missing_ok=True)
        network, _ = load_checkpoint(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    parser.add_argument("--fold", type=int, choices=range(len(SIGNER_FOLDS)), default=0)
    parser.add_argument("--first-stage-only", action="store_true")
    arguments = parser.parse_args()
    train_network(arguments.device, arguments.fold, arguments.first_stage_only)
