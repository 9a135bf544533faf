"""The state of one WebSocket stream: decodes its frames and builds its response messages."""

import io
from collections.abc import Sequence
from typing import Any

from signlens.core.errors import SignlensError
from signlens.core.results import Sign, Word
from signlens.media.photos import decode_photo
from signlens.model import Model
from signlens.outputs.formats import serialize_reading, serialize_sign
from signlens.reader import Reader
from signlens.web import limits
from signlens.web.hints import get_frame_hint

Message = dict[str, Any]
_MAX_TEXT_LENGTH = 500


class StreamSession:
    def __init__(self, reader: Reader, models: Sequence[Model]) -> None:
        self._reader = reader
        self._stream = reader.stream()
        self._label_fields = {
            label.name: {
                "text": label.text,
                "spoken": label.speech,
                "is_letter": model.manifest.is_letter(label),
                "action": label.action,
            }
            for model in reversed(models)
            for label in model.manifest.labels
        }

    def process_frame(self, frame: bytes, timestamp: float) -> Message:
        """Recognize the encoded image `frame`. `routes.stream.PROTOCOL` describes the result."""
        if len(frame) > limits.MAX_FRAME_BYTES:
            raise SignlensError(f"frame: over the limit of {limits.MAX_FRAME_BYTES // 2**20} MB")
        photo = decode_photo(io.BytesIO(frame), "frame", reduce=False, limit=limits.MAX_FRAME_PIXELS)
        if not photo:
            raise SignlensError("frame: not a JPEG, PNG or WebP image")
        update = self._stream.push(photo.image, timestamp)
        hands = [hand.points.astype(float).round(1) for hand in update.hands]
        return {
            "seconds": timestamp,
            "size": photo.original_size,
            "hands": [points[:, :2].tolist() for points in hands],
            "depths": [points[:, 2].tolist() for points in hands],
            "current": update.current and self._serialize_sign(update.current),
            "finished": self._serialize_final_events(update.finished, update.words),
            "pending": [self._serialize_sign(sign) for sign in update.pending],
            "candidates": [self._serialize_sign(sign) for sign in update.candidates],
            "text": update.text[-_MAX_TEXT_LENGTH:],
            "hint": get_frame_hint(photo.image, update),
        }

    def finish_stream(self) -> Message:
        """Return the whole reading. The next frame starts a new stream."""
        stream, self._stream = self._stream, self._reader.stream()
        return {"reading": serialize_reading(stream.finish())}

    def _serialize_final_events(self, signs: Sequence[Sign], words: Sequence[Word]) -> list[Message]:
        """Interleave `signs` with the boundaries of `words`."""
        word_ends = {word.end for word in words}
        ends_earlier_word = bool(word_ends - {sign.end for sign in signs})
        events: list[Message] = [{"word_end": True}] if ends_earlier_word else []
        for sign in signs:
            events.append(self._serialize_sign(sign))
            if sign.end in word_ends:
                events.append({"word_end": True})
        return events

    def _serialize_sign(self, sign: Sign) -> Message:
        fields = serialize_sign(sign)
        for hypothesis in (fields, *fields["alternatives"]):
            hypothesis |= self._label_fields[hypothesis["label"]]
        return fields
