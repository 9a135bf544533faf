"""Reads signs in your own OpenCV loop: python opencv_loop.py [VIDEO]

Without VIDEO it reads the first camera, until Ctrl-C.
"""

import sys
import time
from contextlib import suppress

import cv2

import signlens

is_camera = len(sys.argv) == 1
capture = cv2.VideoCapture(0 if is_camera else sys.argv[1])
if not capture.isOpened():
    sys.exit("OpenCV cannot open the camera or the video")

stream = signlens.load().stream()
with suppress(KeyboardInterrupt):
    while (bgr := capture.read()[1]) is not None:
        seconds = time.monotonic() if is_camera else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        update = stream.push(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), seconds)
        for sign in update.finished:
            print(f"{sign.label} ({sign.score:.0%})")
capture.release()
print(stream.finish().text)
