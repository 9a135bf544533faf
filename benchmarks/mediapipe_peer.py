"""Times MediaPipe Hands in its own environment.

With the arguments MAX_HANDS FILE... it reads those files once. Otherwise it serves JSON requests on stdin.
"""

import json
import sys
import time
from collections.abc import Iterator

import cv2
import mediapipe
import numpy as np


def decode_files(paths: list[str]) -> Iterator[np.ndarray]:
    for path in paths:
        if path.endswith(".jpg"):
            yield cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)
            continue
        capture = cv2.VideoCapture(path)
        while (bgr := capture.read()[1]) is not None:
            yield cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def measure_files(paths: list[str], max_hands: int = 2) -> dict[str, float]:
    """Return the means per image. A .npy file holds decoded RGB frames."""
    images = np.load(paths[0]) if paths[0].endswith(".npy") else decode_files(paths)
    is_static = paths[0].endswith(".jpg")
    with mediapipe.solutions.hands.Hands(static_image_mode=is_static, max_num_hands=max_hands) as tracker:
        tracker.process(np.zeros((480, 640, 3), np.uint8))
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        hand_counts = [len(tracker.process(image).multi_hand_landmarks or []) for image in images]
        return {
            "seconds": (time.perf_counter() - start_time) / len(hand_counts),
            "cpu_seconds": (time.process_time() - start_cpu_time) / len(hand_counts),
            "hand_count": np.mean(hand_counts),
            "frames_with_hand": int(np.count_nonzero(hand_counts)),
            "image_count": len(hand_counts),
        }


if sys.argv[1:]:
    print(json.dumps(measure_files(sys.argv[2:], int(sys.argv[1]))))
else:
    for line in sys.stdin:
        print(json.dumps(measure_files(**json.loads(line))), flush=True)
