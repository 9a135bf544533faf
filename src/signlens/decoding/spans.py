"""Divides a window of the pose encoder's steps into signs, whatever their labels."""

from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Bools, Floats

MIN_ACTIVITY = 0.5
# Across a boundary, the distance ahead to one sign's end plus the distance back to the next one's start is at
# most one step. Inside a sign, that sum is the sign's duration plus one step.
MAX_BOUNDARY_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Span:
    steps: slice
    start: float
    """In seconds, as is `end`. Either may lie outside the window."""
    end: float


def find_joined_steps(activity: Floats, boundary_distances: Floats) -> Bools:
    """Return (S - 1,): whether each step is in one sign with the next. See `find_spans`."""
    is_active = activity >= MIN_ACTIVITY
    sums = np.pad(boundary_distances[:-1, 1] + boundary_distances[1:, 0], 1, constant_values=-np.inf)
    is_cut = (sums[1:-1] < MAX_BOUNDARY_SECONDS) & (sums[1:-1] < sums[:-2]) & (sums[1:-1] <= sums[2:])
    is_joined: Bools = is_active[:-1] & is_active[1:] & ~is_cut
    return is_joined


def find_spans(timestamps: Floats, activity: Floats, boundary_distances: Floats) -> list[Span]:
    """Return the runs of active steps, split where one sign directly follows another.

    `timestamps` (S,) are the steps' centers, `activity` (S,) their probabilities of signing, and
    `boundary_distances` (S, 2) the seconds back to the start and ahead to the end of each step's sign.
    """
    is_active = activity >= MIN_ACTIVITY
    starts, ends = timestamps - boundary_distances[:, 0], timestamps + boundary_distances[:, 1]
    is_joined = find_joined_steps(activity, boundary_distances)
    first_indices = np.flatnonzero(is_active & ~np.append(False, is_joined))
    last_indices = np.flatnonzero(is_active & ~np.append(is_joined, False))
    return [
        Span(slice(first, last + 1), float(starts[first]), float(ends[last]))
        for first, last in zip(first_indices.tolist(), last_indices.tolist(), strict=True)
    ]
