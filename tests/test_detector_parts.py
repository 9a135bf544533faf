"""Unit tests of the detectors' networks, assigners, losses, optimizers and augmentation."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signlens.core.boxes import suppress_non_maxima
from signlens.core.model_upgrade import upgrade_format_1
from signlens.training.detection.dataset import DetectionSample, find_flip_sensitive_classes
from signlens.training.detection.settings import DETECTORS, AugmentationSettings
from signlens.training.train import build_settings
from tests import synthetic_hands

torch = pytest.importorskip("torch")
from torchvision import ops  # noqa: E402

from signlens.networks.attention import Transformer  # noqa: E402
from signlens.networks.blocks import WeightedConcat  # noqa: E402
from signlens.networks.detector import Detector, build_detector, count_parameters_and_flops  # noqa: E402
from signlens.networks.heads import apply_box_offsets, compute_box_offsets  # noqa: E402
from signlens.networks.pooling import SpatialPyramidPooling  # noqa: E402
from signlens.training.detection.assigners import Targets, assign_anchors, assign_by_iou, assign_task_aligned  # noqa: E402
from signlens.training.detection.augmentation import DetectionAugmenter  # noqa: E402
from signlens.training.detection.cpu import optimize_for_cpu  # noqa: E402
from signlens.training.detection.losses import DetectionLoss, compute_box_loss, compute_dfl_loss  # noqa: E402
from signlens.training.detection.optimizers import build_optimizers  # noqa: E402
from signlens.training.detection.tiles import DeviceTileRenderer, render_tiles_on_cpu  # noqa: E402

DFL_BIN_COUNT = 16  # the published counts include the 16 constant bin indices
FULL_WIDTH = {"width": 1}
STOCK_LAYERS = {"csp_first_stage": False, "neck_width": 1, "neck_depth": 1}
NO_AUGMENTATION = {
    field.alias or name: 0
    for name, field in AugmentationSettings.model_fields.items()
    if field.annotation is float
}


@pytest.mark.parametrize(
    ("arch", "settings", "class_count", "parameter_count", "gflops"),
    [
        ("yolov5s", {}, 80, 7_235_389, 16.43),
        ("yolov5s", {}, 29, 7_097_842, 15.99),
        ("yolov5s", {}, 26, 7_089_751, 15.97),
        ("yolov5s-cbam", {}, 29, 7_097_842 + 32_866, 15.99),
        ("yolov5s-cbam", {"cbam": "backbone"}, 29, 7_097_842 + 43_912, 16.0),
        ("yolov5s-cbam", {"cbam": "head"}, 29, 7_097_842 + 43_302, 15.99),
        ("yolov8s", {}, 80, 11_166_560 - DFL_BIN_COUNT, 28.6),
        ("yolov8s", {}, 26, 11_145_662 - DFL_BIN_COUNT, 28.49),
        ("yolov8s", {"width": 0.25}, 80, 3_157_200 - DFL_BIN_COUNT, 8.74),
        ("yolov8s", {"pooling": "simsppf"}, 26, 11_145_662 - DFL_BIN_COUNT, 28.49),
        ("yolov8s", {"fusion": "bifpn"}, 26, 11_211_207 - DFL_BIN_COUNT, 28.70),
        ("yolov8s", {"pooling": "rfb"}, 26, 11_805_694 - DFL_BIN_COUNT, 29.01),
        ("yolov8s", {"pooling": "aspp"}, 38, 14_427_106 - DFL_BIN_COUNT, 30.87),
        ("yolov8s", {"pooling": "aspp"}, 26, 14_422_462 - DFL_BIN_COUNT, 30.84),
        ("slr-yolo", {}, 26, 9_884_663 - DFL_BIN_COUNT, 25.17),
        ("slr-yolo", {"ghost": "none"}, 26, 11_871_239 - DFL_BIN_COUNT, 29.22),
        ("slr-yolo", {"ghost": "backbone"}, 26, 11_099_879 - DFL_BIN_COUNT, 27.41),
        ("slr-yolo", {"ghost": "both"}, 26, 9_113_303 - DFL_BIN_COUNT, 23.36),
        ("yolov4-csp", FULL_WIDTH, 80, 52_921_437, 120.24),
        ("yolov4-csp", FULL_WIDTH, 10, 52_544_487, 119.04),
        ("yolov4-csp", FULL_WIDTH | {"stages": "1-2-7-7-4"}, 10, 51_723_751, 114.84),
        ("yolov4-csp-transformer", FULL_WIDTH | STOCK_LAYERS, 10, 50_674_663, 115.31),
        ("yolov4-csp-transformer", STOCK_LAYERS | {"width": 0.75}, 10, 28_531_599, 65.29),
        ("yolov4-csp-transformer", STOCK_LAYERS, 10, 12_704_823, 29.40),
        ("yolov4", FULL_WIDTH | {"size": 608}, 80, 64_363_101, 128.39),
        ("yolov3", FULL_WIDTH | {"size": 416}, 80, 61_949_149, 65.86),
        ("yolov3-spp", FULL_WIDTH | {"size": 608}, 80, 62_998_749, 141.44),
    ],
)
def test_parameter_count_and_gflops_match_published_values(
    arch, settings, class_count, parameter_count, gflops
):
    parsed = build_settings(arch, {"size": 640} | settings)
    actual = count_parameters_and_flops(parsed.family, parsed.network_config, parsed.input_size, class_count)
    assert actual == (parameter_count, pytest.approx(gflops, abs=0.011))


@pytest.mark.parametrize("settings_type", DETECTORS)
def test_stored_network_config_is_valid_as_settings(settings_type):
    config = settings_type().network_config
    assert build_settings(settings_type.architecture, config).network_config == config
    assert all(field.description for field in settings_type.model_fields.values())


def build_head(arch, input_size=64, class_count=2):
    settings = build_settings(arch, {"width": 0.125})
    return build_detector(settings.family, settings.network_config, input_size, class_count).head


def create_targets(*boxes):
    """All boxes are in image 0, and box i has class i."""
    boxes = torch.tensor(boxes).float().reshape(-1, 4)
    return Targets(torch.zeros(len(boxes), dtype=int), boxes, torch.arange(len(boxes)))


def test_activation_setting_replaces_every_activation():
    settings = build_settings("yolov4-csp-transformer", {"width": 0.125, "activation": "leaky-relu"})
    network = build_detector(settings.family, settings.network_config, 64, 1)
    layer_types = {type(layer).__name__ for layer in network.modules()}
    assert layer_types & {"SiLU", "Mish", "LeakyReLU"} == {"LeakyReLU"}


def test_chained_max_pools_equal_spp():
    features = torch.randn(1, 2, 15, 15, generator=torch.manual_seed(0))
    pools = [torch.nn.functional.max_pool2d(features, size, 1, size // 2) for size in (1, 5, 9, 13)]
    assert torch.equal(SpatialPyramidPooling()(features), torch.cat(pools, 1))


def test_fusion_weights_are_non_negative_and_normalized():
    fusion = WeightedConcat(3, weighted=True)
    fusion.weights.data = torch.tensor([3.0, 1, -2])
    assert fusion(*torch.ones(3, 1, 1, 1, 1)).flatten().tolist() == pytest.approx([0.75, 0.25, 0], abs=1e-4)


# The boxes' intersection is 1, their union is 7, their enclosing box is 3x3, and their centers' squared
# distance is 2.
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("iou", 6 / 7),
        ("giou", 6 / 7 + 2 / 9),
        ("diou", 6 / 7 + 2 / 18),
        ("ciou", 6 / 7 + 2 / 18),
        ("focal-ciou", (6 / 7 + 2 / 18) ** 1.5),
    ],
)
def test_box_loss_matches_its_formula(kind, expected):
    target_boxes = torch.tensor([[1.0, 1, 3, 3]] * 2)
    predicted_boxes = torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 3]])
    losses = compute_box_loss(predicted_boxes, target_boxes, kind, 1.5)
    assert losses.tolist() == pytest.approx([expected, 0], abs=1e-6)
    assert compute_box_loss(predicted_boxes[:0], target_boxes[:0], kind, 1.5).shape == (0,)

    collapsed_box = torch.full((1, 4), 500.0, requires_grad=True)
    compute_box_loss(collapsed_box, target_boxes[:1], kind, 1.5).backward()
    assert collapsed_box.grad.isfinite().all()


def test_dfl_loss_matches_its_formula():
    probabilities = torch.tensor([0.1, 0.1, 0.5, 0.3, *[1e-30] * 12])
    expected = -0.75 * math.log(0.5) - 0.25 * math.log(0.3)
    assert compute_dfl_loss(probabilities.log(), torch.tensor(2.25)).item() == pytest.approx(expected)


def test_losses_of_zero_logits_match_their_formulas():
    losses = DetectionLoss(build_head("yolov5s"))(torch.zeros(1, 252, 7), create_targets([8, 8, 40, 40]))
    assert losses["object"].item() == pytest.approx(0.01 * 5.4 * math.log(2))
    assert losses["class"].item() == pytest.approx(2 * 0.5 * 2 / 80 * math.log(2))  # two levels match
    losses = DetectionLoss(build_head("yolov8s"))(torch.zeros(1, 84, 66), create_targets())
    assert [loss.item() for loss in losses.values()] == pytest.approx([0, 0, 0.5 * 84 * 2 * math.log(2)])


def test_anchors_match_by_size_in_three_cells():
    head = build_head("yolov5s", input_size=640)
    _, prior_indices = assign_anchors(head, create_targets([70, 90, 570, 530]))  # centered on (320, 310)
    assert set(map(tuple, head.anchors[prior_indices].tolist())) == {(156, 198), (373, 326)}
    _, prior_indices = assign_anchors(head, create_targets([75, 90, 575, 530]))  # bottom left of cell (10, 9)
    assert set(map(tuple, (head.centers[prior_indices] // 32).tolist())) == {(10, 9), (9, 9), (10, 10)}


def test_small_input_matches_anchors_on_every_level():
    head = build_head("yolov5s", input_size=128)
    _, prior_indices = assign_anchors(head, create_targets([40, 35, 80, 75]))
    assert set(head.levels[prior_indices].tolist()) == {0, 1, 2}


def test_task_aligned_assigner_gives_each_prior_one_enclosing_target():
    head = build_head("yolov8s")
    targets = create_targets([4, 4, 50, 50], [10, 10, 60, 60])
    predictions = torch.randn(1, 84, 66, generator=torch.manual_seed(0))
    target_indices, prior_indices, soft_labels = assign_task_aligned(head, predictions, targets)
    assert len(set(prior_indices.tolist())) == len(prior_indices)
    assert 0 < target_indices.bincount().max() <= 10
    centers = head.centers[prior_indices]
    boxes = targets.boxes[target_indices]
    assert ((centers > boxes[:, :2]) & (centers < boxes[:, 2:])).all()
    predicted_boxes = head.decode_boxes(predictions[0, prior_indices], prior_indices)
    ious = 1 - ops.complete_box_iou_loss(predicted_boxes, boxes)
    for index in (0, 1):
        is_assigned = target_indices == index
        assert soft_labels[is_assigned].max().item() == pytest.approx(
            ious[is_assigned].max().item(), rel=1e-3
        )


def test_box_offsets_round_trip():
    boxes, target_boxes = torch.tensor([[[10.0, 20, 50, 40]], [[0, 25, 70, 35]]])
    torch.testing.assert_close(
        apply_box_offsets(boxes, compute_box_offsets(boxes, target_boxes)), target_boxes
    )


def test_iou_assigner_matches_close_priors_and_best_prior_of_each_target():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 12], [0, 0, 30, 30], [40, 40, 80, 80]]])
    targets = create_targets([0, 0, 10, 10], [50, 50, 60, 60])
    target_indices, prior_indices, _ = assign_by_iou(boxes, targets, 0.5)
    assert (target_indices.tolist(), prior_indices.tolist()) == ([0, 0, 1], [0, 1, 3])
    assert assign_by_iou(boxes, create_targets(), 0.5)[1].tolist() == []


def test_muon_bounds_transformer_output_std():
    torch.manual_seed(0)
    transformer = Transformer(64, 4)
    features, output_gradient = torch.randn(2, 8, 64, 2, 2)
    network = Detector(transformer, torch.nn.Identity())
    optimizers = build_optimizers(network, build_settings("yolov4-csp-transformer", {}), torch.float32)
    initial_std = transformer(features).std()
    for _ in range(50):
        network.zero_grad()
        (transformer(features) * output_gradient).mean().backward()
        for optimizer in optimizers:
            optimizer.step()
    assert transformer(features).std() < 5 * initial_std


def test_cpu_optimized_layers_give_same_outputs_and_gradients():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 3, groups=4), torch.nn.Mish())
    features = (8 * torch.randn(2, 4, 9, 9)).requires_grad_()

    def compute_output_and_gradient():
        output = network(features)
        return output, *torch.autograd.grad(output.square().sum(), features)

    expected = compute_output_and_gradient()
    optimize_for_cpu(network)
    torch.testing.assert_close(compute_output_and_gradient(), expected, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 10**6))
def test_nms_matches_torchvision(seed):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform(1, 20, (25, 2, 2)).cumsum(1).reshape(-1, 4)
    scores = rng.uniform(0.1, 1, (25, 3))
    kept_indices = ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores.max(1)), 0.5)
    actual = [detection.score for detection in suppress_non_maxima(boxes, scores)]
    assert actual == scores.max(1)[kept_indices].tolist()


def create_ellipse_sample(channel):
    """An ellipse in one colour channel, whose index is also its class index."""
    image = np.zeros((150, 200, 3), np.uint8)
    cv2.ellipse(image, (80, 70), (50, 30), 0, 0, 360, (255 * np.eye(3)[channel]).tolist(), -1)
    return DetectionSample(image, np.array([[30.0, 40, 131, 101]]), np.array([channel]))


def augment_first_sample(samples, seed, **settings):
    augmenter = DetectionAugmenter(samples, AugmentationSettings(**NO_AUGMENTATION | settings))
    images, targets = augmenter.augment_batch(np.arange(len(samples)), np.random.default_rng(seed))
    is_first = targets.image_indices == 0
    return DetectionSample(
        images[0].numpy(), targets.boxes[is_first].numpy(), targets.class_indices[is_first].numpy()
    )


@given(st.integers(0, 10**6), st.booleans())
def test_box_follows_rotation_flip_and_scale(seed, focus):
    samples = [create_ellipse_sample(0)]
    sample = augment_first_sample(samples, seed, rotation=90, mirror=0.5, scale=0.2, focus=focus)
    rows, columns = np.nonzero(sample.image[..., 0] > 127)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert sample.boxes[0] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    "key", ["mosaic", "mixup", "cutmix", "cutout", "erasing", "brightness", "contrast", "equalise"]
)
def test_augmentation_changes_image_and_keeps_objects_in_boxes(key):
    samples = [create_ellipse_sample(channel) for channel in range(3)]
    samples[0].image[60:80, 60:90, 0] = 200  # a second level, for histogram equalization to change
    value = 0.5 if key in ("brightness", "contrast") else 1
    changed_count = 0
    for seed in range(20):
        sample = augment_first_sample(samples, seed, **{key: value})
        changed_count += not np.array_equal(augment_first_sample(samples, seed).image, sample.image)
        for (x1, y1, x2, y2), channel in zip(sample.boxes.astype(int), sample.class_indices, strict=True):
            assert (sample.image[y1:y2, x1:x2, channel] > 60).mean() > 0.15
    assert changed_count >= 15


def test_device_renderer_matches_opencv():
    rng = np.random.default_rng(0)
    images = [
        cv2.resize(rng.integers(256, size=(6, 6, 3), dtype=np.uint8), size) for size in [(90, 50), (40, 70)]
    ]
    samples = [DetectionSample(image, np.array([[5.0, 9, 35, 45]]), np.array([0])) for image in images]
    augmenter = DetectionAugmenter(samples, AugmentationSettings(size=64, hue=0.5, invert=0))
    tiles, _ = augmenter.sample_tiles(np.arange(16) % 2, rng)
    actual = DeviceTileRenderer(images, torch.device("cpu")).render_tiles(tiles, 64)
    errors = (actual.float() - render_tiles_on_cpu(images, tiles, 64)).abs()
    assert errors.mean((1, 2, 3)).max() < 2  # OpenCV rounds the hue to 2 degrees


def test_mirror_image_classes_are_flip_sensitive():
    left = synthetic_hands.render_hand("L")[40:350, 130:390]
    images = [left, left[:, ::-1], synthetic_hands.render_hand("V")[40:350, 130:390]]
    samples = [
        DetectionSample(image, np.array([[0, 0, 259, 309]]), np.array([index]))
        for index, image in enumerate(images)
    ]
    assert find_flip_sensitive_classes(samples) == {0, 1}
    assert find_flip_sensitive_classes(samples[1:]) == set()


def test_format_1_transformer_model_keeps_its_layers_for_init():
    fields = {"architecture": "yolov4-csp-transformer", "labels": [], "design": {"width": 0.5}}
    config = upgrade_format_1(fields, {})[0]["config"]["network_config"]
    assert build_settings("yolov4-csp-transformer", config).network_config.items() >= STOCK_LAYERS.items()
