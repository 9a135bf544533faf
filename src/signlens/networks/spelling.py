"""The streaming CTC network that decides when a fingerspelled letter was made.

No weight belongs to a label. The network sees how the hand moves and how the handshape probabilities
change, and emits a weighted average of the recent probabilities, so it serves any one-handed alphabet.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from signlens.core.landmarks import FINGERS, PALM, WRIST

HISTORY_LENGTH = 24  # frames that a letter's handshape may lie in the past
LAGS = (1, 2, 4, 8, 16)  # in frames
FEATURE_SIZE = 95
EVENT_COUNT = 4  # blank, a stroke of the little finger, a stroke of the index finger, a handshape
_DESCRIPTOR_SIZE = 49
_SUMMARY_SIZE = 16
_SUMMARY_LENGTH = 16


class SpellingOutput(NamedTuple):
    log_probabilities: Tensor
    """(batch, time, 3 + labels): blank, the two strokes, then each label."""
    delay: Tensor
    """(batch, time): how many frames earlier the emitted handshape was seen."""
    spelling_logit: Tensor
    """(batch, time): whether the latest activity is spelling, as opposed to other signing."""
    next_state: Tensor


class SpellingNetwork(nn.Module):
    """Causal, at 30 frames a second. Any split of a sequence into chunks gives the same output."""

    def __init__(self, hidden_size: int = 96) -> None:
        super().__init__()
        self._recurrent_sizes = [_SUMMARY_LENGTH * _SUMMARY_SIZE, *[hidden_size] * 4]
        self.recurrent_size = sum(self._recurrent_sizes)
        self.embedding = nn.Sequential(
            nn.Linear(FEATURE_SIZE, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.LayerNorm(hidden_size),
        )
        self.encoder = nn.LSTM(hidden_size, hidden_size, batch_first=True)
        self.summary = nn.Linear(hidden_size, _SUMMARY_SIZE)
        # An LSTM is poor at exact delays, which a convolution over its outputs provides.
        self.delay_line = nn.Conv1d(_SUMMARY_SIZE, hidden_size, _SUMMARY_LENGTH + 1)
        self.decoder = nn.LSTM(hidden_size, hidden_size, batch_first=True)
        self.head = nn.Linear(2 * hidden_size, EVENT_COUNT + 1 + HISTORY_LENGTH + 1)
        self.sharpness = nn.Parameter(torch.ones(()))
        with torch.no_grad():
            self.head.bias[:EVENT_COUNT] = torch.tensor([3.0, -3, -3, 0])
            self.head.bias[EVENT_COUNT + 1 :] = -(((torch.arange(HISTORY_LENGTH + 1) - 9) / 5) ** 2).clamp(
                max=3
            )

    def create_state(self, batch_size: int, label_count: int) -> Tensor:
        """Return the state at the start of a stream, which is all zeros."""
        return torch.zeros(
            batch_size, HISTORY_LENGTH * (_DESCRIPTOR_SIZE + label_count) + self.recurrent_size
        )

    def forward(
        self, points: Tensor, side: Tensor, other_hand: Tensor, probabilities: Tensor, state: Tensor
    ) -> SpellingOutput:
        """All inputs but `state` start with the axes (batch, time).

        `points` (21, 2) are the signing hand's x and y, in any one unit. `side` is 1 for a right hand, -1
        for a left hand and 0 for no hand. `other_hand` (3,) is the other palm's x and y followed by 1, or
        zeros. `probabilities` (labels,) are the handshape classifier's, without the background class.
        """
        batch_size, frame_count = int(side.shape[0]), int(side.shape[1])
        history = state[:, : -self.recurrent_size].reshape(batch_size, HISTORY_LENGTH, -1)
        frames = torch.cat([history, _describe_frames(points, side, other_hand, probabilities)], dim=1)
        output = self.run_layers(
            _compute_features(frames), frames[..., _DESCRIPTOR_SIZE:], state[:, -self.recurrent_size :]
        )
        return output._replace(
            next_state=torch.cat([frames[:, frame_count:].flatten(1), output.next_state], dim=1)
        )

    def run_layers(self, features: Tensor, probabilities: Tensor, recurrent_state: Tensor) -> SpellingOutput:
        """Run the trainable part. `probabilities` start HISTORY_LENGTH frames before `features`."""
        past_summaries, *lstm_states = torch.split(recurrent_state, self._recurrent_sizes, dim=1)
        lstm_states = [lstm_state[None].contiguous() for lstm_state in lstm_states]
        embedded = self.embedding(features)
        encoded, encoder_state = self.encoder(embedded, tuple(lstm_states[:2]))
        summaries = self.summary(encoded + embedded)
        summaries = torch.cat(
            [torch.unflatten(past_summaries, 1, (_SUMMARY_LENGTH, _SUMMARY_SIZE)), summaries], dim=1
        )
        delayed = (self.delay_line(summaries.transpose(1, 2)).transpose(1, 2) + encoded).relu()
        decoded, decoder_state = self.decoder(delayed, tuple(lstm_states[2:]))
        outputs = self.head(torch.cat([decoded, delayed], dim=2)).float()
        event_logits, spelling_logit, attention_logits = outputs.split(
            [EVENT_COUNT, 1, HISTORY_LENGTH + 1], dim=2
        )

        delays = torch.arange(HISTORY_LENGTH + 1, device=features.device)
        attention = attention_logits.softmax(dim=2)
        mixture = (attention[:, :, None] @ _gather_past(probabilities, delays))[:, :, 0].float()
        labels = (self.sharpness * (mixture + 1e-7).log()).log_softmax(dim=2)
        events = event_logits.log_softmax(dim=2)
        states = [
            summaries[:, -_SUMMARY_LENGTH:].flatten(1),
            *(part[0] for part in encoder_state + decoder_state),
        ]
        return SpellingOutput(
            torch.cat([events[..., :-1], events[..., -1:] + labels], dim=2),
            (attention * delays).sum(dim=2),
            spelling_logit[..., 0],
            torch.cat(states, dim=1),
        )


def compute_sequence_features(
    points: Tensor, side: Tensor, other_hand: Tensor, probabilities: Tensor
) -> Tensor:
    """Return the `features` of whole sequences, so that training need not compute them at each step."""
    frames = _describe_frames(points, side, other_hand, probabilities)
    return _compute_features(nn.functional.pad(frames, (0, 0, HISTORY_LENGTH, 0)))


def _describe_frames(points: Tensor, side: Tensor, other_hand: Tensor, probabilities: Tensor) -> Tensor:
    """Concatenate pose, palm center, palm size, side and other hand (_DESCRIPTOR_SIZE), probabilities."""
    palm = points[:, :, PALM]
    center = palm.mean(dim=2, keepdim=True)
    # Depth is not used. The second term takes over when the palm is foreshortened.
    size = torch.maximum(2.2 * _compute_radius(palm), 1.1 * _compute_radius(points)) + 1e-6
    pose = (points - center) / size[..., None]
    return torch.cat(
        [pose.flatten(2), center[:, :, 0], size, side[..., None], other_hand, probabilities], dim=2
    )


def _compute_features(frames: Tensor) -> Tensor:
    """Return (batch, time, FEATURE_SIZE) for the `frames` after the first HISTORY_LENGTH.

    They do not change if the input is translated, scaled, or mirrored together with `side`.
    """
    stacked = _gather_past(frames, torch.tensor([0, *LAGS], device=frames.device))
    poses, centers, sizes, sides, others, has_other, probabilities = torch.split(
        stacked, [42, 2, 1, 1, 2, 1, int(frames.shape[2]) - _DESCRIPTOR_SIZE], dim=3
    )
    size, side = sizes[:, :, :1], sides[:, :, :1]
    axes = torch.cat([side, side.abs()], dim=3)  # mirrors x for a left hand
    poses = torch.unflatten(poses, 3, (21, 2)) * axes[..., None, :]

    pose_change = poses[:, :, :1] - poses[:, :, 1:]
    point_distances = _compute_norm(pose_change)
    palm_motion = (centers[:, :, :1] - centers[:, :, 1:]) * axes / size
    tip_motion = torch.cat([pose_change[..., int(tip), :] + palm_motion for tip in FINGERS[[1, 4], 3]], dim=3)
    other_motion = _compute_norm(others[:, :, :1] - others[:, :, 1:])[..., None] / size
    lag_features = [
        (10 * point_distances.mean(dim=3, keepdim=True)).log1p(),
        (5 * point_distances.amax(dim=3, keepdim=True)).log1p(),
        _compress(5 * palm_motion),
        _compress(3 * tip_motion),
        _compress(10 * (size - sizes[:, :, 1:]) / (size + sizes[:, :, 1:])),
        _compress(3 * other_motion) * has_other[:, :, :1] * has_other[:, :, 1:],
        2 * (probabilities[:, :, :1] * probabilities[:, :, 1:]).sqrt().sum(dim=3, keepdim=True),
        torch.ones_like(other_motion),
    ]
    lagged = torch.cat(lag_features, dim=3) * sides[:, :, 1:].abs()

    pose, current = poses[:, :, 0], probabilities[:, :, 0]
    fingertips = pose[:, :, FINGERS[:, 3].tolist()]
    other_offset = (others[:, :, 0] - centers[:, :, 0]) * axes[:, :, 0] / size[:, :, 0]
    finger_vectors = pose[:, :, [9, 5, 8, 20]] - pose[:, :, [WRIST, 17, 5, 17]]
    sign_probability = current.sum(dim=2, keepdim=True)
    features = [
        lagged.flatten(2),
        (10 * point_distances[:, :, 1:3, FINGERS[:, 3].tolist()] * sides[:, :, 2:4].abs()).log1p().flatten(2),
        2 * _compute_norm(fingertips - pose[:, :, WRIST, None]) - 2,
        2 * finger_vectors.flatten(2),
        torch.cat([_compress(other_offset), _compress(other_offset).abs()], dim=2) * has_other[:, :, 0],
        has_other[:, :, 0],
        2 * sign_probability,
        2 * current.amax(dim=2, keepdim=True),
        2 * (current * current).sum(dim=2, keepdim=True) / (sign_probability * sign_probability + 1e-4),
        (sign_probability + 0.02).log(),
        (1.02 - sign_probability).log(),
        (1.02 - current.amax(dim=2, keepdim=True)).log(),
        torch.ones_like(sign_probability),
    ]
    return torch.cat(features, dim=2) * torch.abs(side[:, :, 0])


def _gather_past(frames: Tensor, lags: Tensor) -> Tensor:
    """Return (batch, time, lags, channels): what preceded each frame after the history by each of `lags`."""
    indices = torch.arange(HISTORY_LENGTH, int(frames.shape[1]), device=frames.device)[:, None] - lags
    return torch.unflatten(frames.index_select(1, indices.flatten()), 1, (-1, len(lags)))


def _compute_radius(points: Tensor) -> Tensor:
    offsets = points - points.mean(dim=2, keepdim=True)
    return (offsets * offsets).sum(dim=3).mean(dim=2, keepdim=True).sqrt()


def _compute_norm(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(dim=-1).sqrt()


def _compress(values: Tensor) -> Tensor:
    """Apply a signed logarithm, so that small and large motions both stay in range."""
    return values.sign() * values.abs().log1p()
