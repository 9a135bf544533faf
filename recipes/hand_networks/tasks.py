"""The losses of the two distillations."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.hand_networks import augmentation, initialization, networks
from recipes.hand_networks.image_pool import ImagePool
from recipes.hand_networks.rendering import get_pixel_grid
from signlens.core.landmarks import PARENTS

PALM_INPUT_SIZE = 160
_PRELU_FADE_FRACTION = 0.2  # of the training time


def create_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=device.type == "cuda")


class HintLoss(nn.ModuleList):
    """Regression of the teacher's feature maps (FitNets), which supervises every position of a crop."""

    def __init__(self, channel_counts: list[int]) -> None:
        super().__init__(nn.Conv2d(channels, channels, 1) for channels in channel_counts)
        for adapter in self:
            nn.init.dirac_(adapter.weight)

    def forward(self, maps: list[Tensor], teacher_maps: list[Tensor]) -> Tensor:
        losses = []
        for adapter, features, targets in zip(self, maps, teacher_maps, strict=True):
            targets = functional.interpolate(targets.float(), features.shape[-1], mode="bilinear")
            errors = adapter(features.float()) - targets
            losses.append(errors.square().mean() / targets.var(dim=(0, 2, 3)).mean())
        return torch.stack(losses).mean()


class LandmarkLearner(nn.Module):
    """A student and the layers that only its losses need."""

    def __init__(self, architecture: networks.LandmarkArchitecture) -> None:
        super().__init__()
        self.student = networks.LandmarkStudent(architecture)
        self.hint_loss = HintLoss([networks.LANDMARK_BLOCKS[index][2] for index in networks.HINT_BLOCKS])
        self.letter_head = nn.Linear(len(self.student.embedding_mean), 26)
        self.register_buffer("parents", torch.from_numpy(PARENTS))

    def forward(self, batch: tuple, progress: float) -> dict[str, Tensor]:
        crops, letters, (targets, target_embedding, teacher_maps) = batch
        student = self.student
        with create_autocast(crops.device, torch.bfloat16):
            outputs, embedding, maps = student(
                functional.interpolate(crops, student.input_size, mode="bilinear")
            )
        presence, handedness = targets[:, 63:].sigmoid().unbind(dim=1)
        # The teacher's other outputs are arbitrary where it sees no hand.
        weights = (presence + 0.02) / (presence + 0.02).sum()
        errors = (outputs[:, :63] - targets[:, :63]).view(-1, 21, 3)
        errors = torch.cat([errors[..., :2], 2 * errors[..., 2:]], dim=2)  # depth has a smaller unit
        distances = _compute_smooth_norms(errors).mean(dim=1)
        bone_distances = _compute_smooth_norms(errors - errors[:, self.parents]).mean(dim=1)
        embedding_errors = (embedding - target_embedding) / student.embedding_std
        letter_logits = self.letter_head((embedding - student.embedding_mean) / student.embedding_std)
        letter_losses = functional.cross_entropy(
            letter_logits, letters, ignore_index=-1, reduction="none", label_smoothing=0.1
        )
        cross_entropy = functional.binary_cross_entropy_with_logits
        return {
            "points": 0.2 * weights @ distances,
            "bones": 0.2 * weights @ bone_distances,
            "embedding": 3
            * weights
            @ functional.smooth_l1_loss(
                embedding_errors, torch.zeros_like(embedding), reduction="none", beta=0.5
            ).mean(dim=1),
            "hints": (3 - 2 * progress) * self.hint_loss(maps, teacher_maps),
            "presence": 2 * cross_entropy(outputs[:, 63], presence),
            "handedness": weights @ cross_entropy(outputs[:, 64], handedness, reduction="none"),
            "letters": 0.05 * weights @ letter_losses,
            "error": 0.1 * (outputs[:, 65] - distances.detach().log()).abs().mean(),
        }


class LandmarkTask:
    """Several students share each batch, since sampling and labelling it costs as much as training one."""

    def __init__(self, pool: ImagePool, directory: Path, names: list[str], batch_size: int) -> None:
        self._pool, self._batch_size = pool, batch_size
        self._teacher = _move_network(networks.LandmarkTeacher(directory / "hand_landmark_full.npz"), pool)
        crops = augmentation.normalize_brightness(augmentation.sample_crops(pool, batch_size)[0])
        self.learners = {}
        for name in names:
            learner = _move_network(LandmarkLearner(networks.STUDENT_ARCHITECTURES[name]), pool)
            initialization.initialize_landmark_student(learner.student, self._teacher, crops)
            self.learners[name] = learner

    @torch.no_grad()
    def sample_batch(self) -> tuple:
        crops, letters = augmentation.sample_crops(self._pool, self._batch_size)
        with create_autocast(crops.device, torch.float16):
            targets = self._teacher(augmentation.normalize_brightness(crops))
        return augmentation.normalize_brightness(augmentation.degrade_images(crops, 5)), letters, targets


class PalmLearner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.student = networks.PalmStudent(networks.STUDENT_PALM_DEPTHS)
        self.hint_loss = HintLoss([256, 128])
        nn.init.constant_(self.student.head[-1].bias[:1], -4)

    def forward(self, batch: tuple, progress: float) -> dict[str, Tensor]:
        scenes, rois, is_left, (teacher_logits, teacher_maps) = batch
        self.student.set_slope_factor(max(0, 1 - progress / _PRELU_FADE_FRACTION))
        with create_autocast(scenes.device, torch.bfloat16):
            outputs, maps = self.student(scenes)
        grid_size = outputs.shape[-1]
        outputs = outputs.flatten(2).mT
        # Each cell belongs to the hand whose palm is nearest, in units of that hand's positive radius.
        cells = get_pixel_grid(grid_size, scenes.device).view(-1, 1, 2)
        palms = rois[..., :2] - 0.1 * rois[..., 2:3] * rois[..., 3:]
        radii = (0.1 * rois[..., 2]).clamp(0.8 / grid_size, 0.12)
        distances, owners = ((cells - palms[:, None]).norm(dim=3) / radii[:, None]).min(dim=2)
        targets = rois.gather(1, owners[..., None].expand(-1, -1, 5))
        is_positive = (distances < 1) & (targets[..., 2] < 2)
        is_near = (distances < 1.8) & (targets[..., 2] < 2)
        # The teacher scores the remaining cells, which may show a hand that has no label. Its scores are
        # high on the background, as a focal loss leaves them, so they are sharpened.
        scores = torch.where(is_near, is_positive.float(), (3 * teacher_logits.flatten(1) - 1).sigmoid())
        score_losses = functional.binary_cross_entropy_with_logits(outputs[..., 0], scores, reduction="none")
        weights = is_near * (-(distances**2) / 2).exp() * (0.8 / grid_size / radii.gather(1, owners))
        weights = weights / (weights.sum() + 1e-6)
        offsets = (targets[..., :2] - cells[:, 0]) / targets[..., 2:3]
        handedness_losses = functional.binary_cross_entropy_with_logits(
            outputs[..., 1], is_left.gather(1, owners).float(), reduction="none"
        )
        return {
            "score": 2 * (score_losses * (is_positive | ~is_near)).sum() / (is_positive.sum() + 1),
            "handedness": 0.5 * (weights * handedness_losses).sum(),
            "center": 8 * (weights * _compute_smooth_norms(outputs[..., 2:4] - offsets, 0.01)).sum(),
            "size": 4 * (weights * (outputs[..., 4] - (targets[..., 2] * grid_size).log()).abs()).sum(),
            "angle": 2 * (weights * _compute_smooth_norms(outputs[..., 5:] - targets[..., 3:], 0.05)).sum(),
            "hints": (4 - 3 * progress) * self.hint_loss(maps, teacher_maps),
        }


class PalmTask:
    def __init__(self, pool: ImagePool, directory: Path, batch_size: int) -> None:
        self._pool, self._batch_size = pool, batch_size
        self._teacher = _move_network(networks.PalmTeacher(directory / "palm_detection_full.npz"), pool)
        learner = _move_network(PalmLearner(), pool)
        scenes, _, _ = augmentation.sample_scenes(pool, batch_size, PALM_INPUT_SIZE)
        statistics = initialization.measure_activations(self._teacher, scenes)
        initialization.copy_backbone(learner.student, self._teacher, statistics, {})
        self.learners = {"palms": learner}

    @torch.no_grad()
    def sample_batch(self) -> tuple:
        scenes, rois, is_left = augmentation.sample_scenes(self._pool, self._batch_size, PALM_INPUT_SIZE)
        with create_autocast(scenes.device, torch.float16):
            targets = self._teacher(scenes)
        return augmentation.degrade_images(scenes, 1.5), rois, is_left, targets


def _compute_smooth_norms(vectors: Tensor, epsilon: float = 0.3) -> Tensor:
    return (vectors.square().sum(dim=-1) + epsilon**2).sqrt()


def _move_network(network: nn.Module, pool: ImagePool) -> nn.Module:
    return network.to(pool.device, memory_format=torch.channels_last)
