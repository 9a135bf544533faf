"""Tabulates the text and the use of each hand in a corpus: python corpus.py DIRECTORY [MODEL] > table.tsv

Tracking is the slow part, so do it once first: signlens read videos/ --format pose --output DIRECTORY
"""

import sys
from pathlib import Path

import signlens

model = signlens.load(*sys.argv[2:])
print("file", "seconds", "right hand", "left hand", "text", sep="\t")
for path in sorted(Path(sys.argv[1]).rglob("*.pose")):
    try:
        reading = model.read(path, keep_poses=True)
    except signlens.SignlensError as error:
        print(error, file=sys.stderr)
        continue
    right, left = reading.poses.is_present.mean(axis=0)
    print(path, f"{reading.poses.duration:.1f}", f"{right:.0%}", f"{left:.0%}", reading.text, sep="\t")
