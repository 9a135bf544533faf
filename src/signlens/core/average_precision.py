"""Mean average precision, as COCO defines it."""

from collections.abc import Sequence
from dataclasses import dataclass

from signlens.core.arrays import Box


@dataclass(frozen=True)
class ImageDetections:
    """The ground truth and the detections of one image. Boxes are x1, y1, x2, y2 in pixels."""

    targets: Sequence[tuple[str, Box]]
    """Label and box."""
    detections: Sequence[tuple[str, Box, float]]
    """Label, box and score."""


def compute_mean_average_precision(images: Sequence[ImageDetections]) -> tuple[float, float] | None:
    """Return mAP50 and mAP50-95 over the labels that have a target, or None if there is no target."""
    labels = sorted({label for image in images for label, _ in image.targets})
    if not labels:
        return None
    from faster_coco_eval import COCO, COCOeval_faster

    category_ids = {label: index for index, label in enumerate(labels)}

    def create_annotation(image_id: int, label: str, box: Box) -> dict[str, object]:
        x1, y1, x2, y2 = box
        geometry = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        return {"image_id": image_id, "category_id": category_ids[label], "iscrowd": 0, **geometry}

    targets = [
        create_annotation(image_id, label, box)
        for image_id, image in enumerate(images)
        for label, box in image.targets
    ]
    detections = [
        create_annotation(image_id, label, box) | {"score": score}
        for image_id, image in enumerate(images)
        for label, box, score in image.detections
        if label in category_ids
    ]
    if not detections:
        return 0.0, 0.0
    ground_truth = COCO(
        {
            "images": [{"id": image_id} for image_id in range(len(images))],
            "categories": [{"id": category_id} for category_id in category_ids.values()],
            "annotations": [target | {"id": index} for index, target in enumerate(targets, 1)],
        }
    )
    evaluator = COCOeval_faster(ground_truth, ground_truth.loadRes(detections), "bbox")
    evaluator.run()
    return float(evaluator.stats[1]), float(evaluator.stats[0])
