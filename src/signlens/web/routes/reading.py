"""Routes that read an uploaded file, and routes that help to edit text."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, FiniteFloat

from signlens.core.results import Reading, Update, Word
from signlens.media import Frame
from signlens.outputs.formats import Format, render_document
from signlens.reader import Reader
from signlens.web import limits
from signlens.web.registry import ModelRegistry
from signlens.web.routes.uploads import BINARY_BODY, read_body
from signlens.web.suggestions import MAX_WORD_LENGTH, WordSuggester
from signlens.web.uploaded_media import UploadedMedia

REPLAY_FPS = 15
_MEDIA_TYPES = {"json": "application/json", "csv": "text/csv", "vtt": "text/vtt", "eaf": "application/xml"}
Timestamp = Annotated[FiniteFloat, Field(ge=0, le=1e9)]
ModelIds = Annotated[
    list[str], Query(default_factory=list, description="Ids from /api/models. May be repeated.")
]


class TimedWord(BaseModel):
    text: str
    start: Timestamp
    end: Timestamp


class Hypothesis(BaseModel):
    label: str
    score: float
    synonyms: list[str] = []


class RecognizedSign(Hypothesis):
    box: list[int] = Field(description="x1, y1, x2, y2 in pixels of the upright image")
    start: float | None
    end: float | None
    alternatives: list[Hypothesis]


class ReadResult(BaseModel):
    """As from `signlens read --format json`."""

    source: str
    text: str
    signs: list[RecognizedSign]
    words: list[dict[str, str | float | None]]
    candidates: list[Hypothesis]
    uncertain_signs: list[RecognizedSign] = []


class ReplayFrame(BaseModel):
    seconds: float
    hands: list[list[list[float]]] = Field(description="For each hand, 21 points of x, y, z in pixels")


class LookupResult(BaseModel):
    candidates: list[Hypothesis] = Field(description="In descending order of score; empty without a hand")
    frames: list[ReplayFrame] = Field(description="The frames that have a hand")


class SuggestionRequest(BaseModel):
    letters: list[Annotated[dict[str, FiniteFloat], Field(max_length=100)]] = Field(
        max_length=MAX_WORD_LENGTH, description="For each position, the possible letters and their scores"
    )


def _look_up_sign(media: UploadedMedia, reader: Reader) -> LookupResult:
    frames: list[ReplayFrame] = []

    def record_hands(frame: Frame, update: Update) -> None:
        if update.hands and (not frames or frame.timestamp - frames[-1].seconds > 0.9 / REPLAY_FPS):
            hands = [hand.points.astype(float).round(1).tolist() for hand in update.hands]
            frames.append(ReplayFrame(seconds=frame.timestamp, hands=hands))

    reading = media.read_signs(reader, record_hands)
    candidates = [
        Hypothesis.model_validate(candidate, from_attributes=True) for candidate in reading.candidates
    ]
    return LookupResult(candidates=candidates if frames else [], frames=frames)


def create_router(registry: ModelRegistry, suggester: WordSuggester) -> APIRouter:
    router = APIRouter(tags=["reading"])
    upload_limiter = limits.ConcurrencyLimiter(limits.MAX_UPLOADS, "files")

    async def get_reader(model_ids: list[str]) -> Reader:
        return await run_in_threadpool(lambda: registry.get_reader(registry.select_models(model_ids)))

    @asynccontextmanager
    async def receive_media(request: Request, max_seconds: int) -> AsyncIterator[UploadedMedia]:
        """Hold an upload slot, and cancel the processing if the client disconnects."""
        with upload_limiter.acquire_slot():
            media = UploadedMedia(await read_body(request, limits.MAX_UPLOAD_BYTES), max_seconds)
            disconnection = asyncio.ensure_future(request.receive())  # the only message after the body
            disconnection.add_done_callback(lambda _: media.cancelled.set())
            try:
                yield media
            finally:
                disconnection.cancel()

    @router.post("/read", response_model=ReadResult, openapi_extra=BINARY_BODY)
    async def read_file(
        request: Request, model: ModelIds, output_format: Annotated[Format, Query(alias="format")] = "json"
    ) -> Response:
        """The body is a photo or video. The header `Signlens-Cut-Off` marks a truncated video."""
        reader = await get_reader(model)
        async with receive_media(request, limits.MAX_VIDEO_SECONDS) as media:
            reading = await run_in_threadpool(media.read_signs, reader)
        return Response(
            render_document([reading], output_format),
            headers={"Signlens-Cut-Off": "true"} if media.is_truncated else {},
            media_type=_MEDIA_TYPES.get(output_format, "text/plain"),
        )

    @router.post("/lookup", openapi_extra=BINARY_BODY)
    async def look_up_sign(request: Request, model: ModelIds) -> LookupResult:
        """The body is a video of one sign. Returns the likeliest signs, and the hands for a replay."""
        reader = await get_reader(model)
        async with receive_media(request, limits.MAX_LOOKUP_SECONDS) as media:
            return await run_in_threadpool(_look_up_sign, media, reader)

    @router.post("/preview", response_class=Response, openapi_extra=BINARY_BODY)
    async def create_preview(request: Request) -> Response:
        """Transcodes the photo or video in the body to JPEG or WebM, which browsers can display."""
        async with receive_media(request, limits.MAX_VIDEO_SECONDS) as media:
            content, media_type = await run_in_threadpool(media.encode_preview)
        return Response(content, media_type=media_type)

    @router.post("/subtitles", response_class=Response)
    def create_subtitles(
        words: list[TimedWord], output_format: Annotated[Literal["srt", "vtt"], Query(alias="format")] = "srt"
    ) -> Response:
        reading = Reading(words=[Word(word.text, word.text, word.start, word.end) for word in words])
        return Response(
            render_document([reading], output_format),
            media_type=_MEDIA_TYPES.get(output_format, "text/plain"),
        )

    @router.post("/suggestions")
    def suggest_words(body: SuggestionRequest) -> list[str]:
        """Returns words whose prefix approximately matches `letters`."""
        return suggester.suggest_words(body.letters)

    @router.get("/words")
    def list_words() -> list[str]:
        """The first 1,000 words that suggestions come from, for the spelling drill."""
        return suggester.words[:1000]

    return router
