"""Synthetic hands that the real networks accept, so that the whole path is tested without anyone's photos."""

import cv2
import numpy as np
from PIL import Image

from signlens.outputs.media_files import open_video_writer

# Thumb, then fingers from the index: 1 is extended.
FINGER_EXTENSIONS = {
    "L": (1, 1, 0, 0, 0),
    "V": (0, 1, 1, 0, 0),
    "Y": (1, 0, 0, 0, 1),
    "open": (1, 1, 1, 1, 1),
    "horns": (0, 1, 0, 0, 1),
}
FINGER_ANGLES = {"L": (0.05, 0, 0, 0), "V": (0.3, -0.3, 0, 0)}
KNUCKLES = np.array([(0.27, -0.42), (0.05, -0.47), (-0.15, -0.42), (-0.34, -0.32)])
FINGER_LENGTHS = (0.85, 0.93, 0.85, 0.68)
SKIN_COLOR, BACKGROUND_COLOR = np.array([224, 168, 138]), (70, 90, 110)


def render_hand(
    shape, *, position=(0.5, 0.58), palm_size=110, angle=0.0, image_size=(480, 400), background=None
):
    """A right hand, palm to the camera. `palm_size` is the palm's length in pixels."""
    image = (
        np.full((image_size[1], image_size[0], 3), BACKGROUND_COLOR, np.uint8)
        if background is None
        else background.copy()
    )
    if shape is None:
        return image
    axes = palm_size * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def to_pixels(points):
        return ((np.array(points) @ axes + np.multiply(position, image_size)) * 16).astype(np.int32)

    def draw_limb(points, width, shades=(0.6, 0.8, 0.92, 1)):
        for shade, width_fraction in zip(shades, (1, 0.88, 0.68, 0.4), strict=False):
            color = (SKIN_COLOR * shade).tolist()
            cv2.polylines(
                image,
                [to_pixels(points)],
                False,
                color,
                round(width * width_fraction * palm_size),
                cv2.LINE_AA,
                4,
            )

    thumb, *fingers = FINGER_EXTENSIONS[shape]
    draw_limb([(0, 0.5), (0, 2.5)], 0.6)
    for knuckle, length, finger_angle, is_extended in zip(
        KNUCKLES, FINGER_LENGTHS, FINGER_ANGLES.get(shape, (0.25, 0, -0.25, -0.4)), fingers, strict=True
    ):
        draw_limb(
            [
                knuckle,
                knuckle
                + (length if is_extended else 0.08) * np.array([np.sin(finger_angle), -np.cos(finger_angle)]),
            ],
            0.22,
        )
    if thumb:
        draw_limb([(0.2, 0.38), (0.52, 0.12), (0.98, -0.08)], 0.25)
    palm = [
        (-0.26, 0.55),
        (-0.45, 0.2),
        (-0.45, -0.3),
        (-0.15, -0.42),
        (0.05, -0.46),
        (0.38, -0.42),
        (0.43, 0.2),
        (0.26, 0.55),
    ]
    cv2.fillPoly(image, [to_pixels(palm)], (SKIN_COLOR * 0.94).tolist(), cv2.LINE_AA, 4)
    for crease in ([(0.36, -0.15), (0.05, 0.05), (0, 0.45)], [(-0.42, -0.12), (-0.1, -0.17), (0.15, -0.32)]):
        draw_limb(crease, 0.02, [0.78])
    for knuckle, is_extended in zip(KNUCKLES, fingers, strict=True):
        if not is_extended:
            draw_limb([np.add(knuckle, (0, -0.08)), np.add(knuckle * (0.7, 1), (0.03, 0.42))], 0.22)
    if not thumb:
        draw_limb([(0.28, 0.35), (0.3, 0.05), (-0.12, -0.1)], 0.23)
    return cv2.GaussianBlur(image, (0, 0), 1)


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)
    return path


def render_spelling(shapes, fps=15, hold_duration=0.8):
    """(image, timestamp) of each shape in turn. None is no hand."""
    images = {shape: render_hand(shape) for shape in shapes}
    return [
        (images[shapes[int(index / fps / hold_duration)]], index / fps)
        for index in range(round(len(shapes) * hold_duration * fps))
    ]


def save_video(path, frames):
    with open_video_writer(path) as write:
        for image, timestamp in frames:
            write(image, timestamp)
    return path


def render_random_hand(shape, rng):
    position, palm_size, angle = (
        rng.uniform((0.4, 0.52), (0.6, 0.62)),
        rng.uniform(90, 120),
        rng.uniform(-0.25, 0.25),
    )
    return render_hand(shape, position=position, palm_size=palm_size, angle=angle)


def create_label_directories(root, shapes, count=5, seed=0):
    """`shapes` gives each label's hand shape."""
    rng = np.random.default_rng(seed)
    for label, shape in shapes.items():
        for index in range(count):
            save_image(root / label / f"{index}.jpg", render_random_hand(shape, rng), quality=92)
    return root
