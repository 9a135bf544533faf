"""`PoseSequence`, its resampler, and ROI geometry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signlens.core.poses import LEFT, RIGHT, PoseSequence, resample_poses
from signlens.core.roi import RotatedRoi
from signlens.pose.tracker import MOTION_REQUIREMENTS, PoseTracker
from signlens.runtime import Runtime
from tests import synthetic_hands

HAND_POINTS = np.random.default_rng(0).uniform(0, 100, (21, 3)).astype(np.float32)


def create_right_hand_sequence(timestamps):
    """The hand moves 100 pixels a second along each axis."""
    points = np.full((len(timestamps), 2, 21, 3), np.nan, np.float32)
    points[:, RIGHT] = HAND_POINTS + 100 * np.array(timestamps)[:, np.newaxis, np.newaxis]
    return PoseSequence.from_points(points, np.array(timestamps, float))


def test_resampling_interpolates_short_gaps_and_leaves_long_ones_empty():
    resampled = resample_poses(create_right_hand_sequence([0, 0.5, 2]), np.array([0.25, 0.6, 1.2, 2.1, 2.5]))
    displacements = resampled.points[:, RIGHT, 0, 0] - HAND_POINTS[0, 0]
    assert displacements == pytest.approx([25, 50, np.nan, 200, np.nan], abs=1e-3, nan_ok=True)
    assert resampled.is_present[:, RIGHT].tolist() == [True, True, False, True, False]
    assert not resampled.is_present[:, LEFT].any()


def test_normalization_is_invertible_in_the_image_plane():
    sequence = PoseSequence.from_points(np.stack([HAND_POINTS, 2 * HAND_POINTS + 50])[np.newaxis])
    restored = PoseSequence.from_normalized(sequence.normalized_points, sequence.palm_positions)
    assert restored.points[..., :2] == pytest.approx(sequence.points[..., :2], abs=1e-3)


def test_slice_keeps_timestamps_and_points_aligned():
    sliced = create_right_hand_sequence([0, 1, 2])[1:]
    assert [frame.timestamp for frame in sliced] == [1, 2]
    assert sliced.points[0, RIGHT] == pytest.approx(HAND_POINTS + 100)


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_stored_sequence_reads_as_its_video_does(model, side):
    column_step = 1 if side == RIGHT else -1
    frames = [
        (np.ascontiguousarray(image[:, ::column_step]), timestamp)
        for image, timestamp in synthetic_hands.render_spelling(["L", "V", None, "Y"])
    ]
    tracker = PoseTracker(Runtime(), MOTION_REQUIREMENTS)
    tracked = [tracker.track_frame(*frame) for frame in frames]
    sequence = PoseSequence.from_arrays(PoseSequence.from_frames(tracked).to_arrays())
    assert sequence.is_present.any(axis=0).tolist() == [side == RIGHT, side == LEFT]

    expected, actual = model.stream().read_poses(tracked), model.stream().read_poses(sequence)
    assert actual.text == expected.text == "LV Y"
    assert [(sign.start, sign.end) for sign in actual.signs] == [
        (sign.start, sign.end) for sign in expected.signs
    ]


@given(st.floats(60, 140), st.floats(60, 140), st.floats(90, 300), st.floats(-4, 4), st.booleans())
def test_roi_crop_agrees_with_its_point_mapping(x, y, size, angle, is_mirrored):
    image = np.zeros((200, 200, 3), np.uint8)
    roi = RotatedRoi(x, y, size, angle, is_mirrored)
    column, row = roi.map_to_image(np.array([0.6, 0.42]))
    image[int(row) - 5 : int(row) + 6, int(column) - 5 : int(column) + 6] = 255
    rows, columns = np.nonzero(roi.crop_image(image, 100)[..., 0] > 127)
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx((60, 42), abs=1.5)
