"""Routes that record, edit and train vocabularies."""

import asyncio
import re
from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import PydanticCustomError

from signlens.core.errors import SignlensError
from signlens.datasets.dataset import get_label_key
from signlens.web import limits
from signlens.web.registry import ModelRegistry
from signlens.web.routes.uploads import BINARY_BODY, read_body
from signlens.web.training_service import TrainingProgress, TrainingService
from signlens.web.vocabularies import Recording, Vocabulary, VocabularyStore

SUFFIXES = {"image/jpeg": ".jpg", "image/png": ".png", "video/webm": ".webm", "video/mp4": ".mp4"}
Result = TypeVar("Result")


def _normalize_name(name: str) -> str:
    name = get_label_key(name.strip())
    if not name:
        raise PydanticCustomError("name", "A name cannot be blank.")
    if len(name) > limits.MAX_NAME_LENGTH:
        raise PydanticCustomError("name", f"A name can have at most {limits.MAX_NAME_LENGTH} characters.")
    if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise PydanticCustomError("name", "A name cannot contain a tab, a line break or a control character.")
    return name


Name = Annotated[str, AfterValidator(_normalize_name)]


class VocabularyInfo(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)
    id: str
    """Also the id of its model."""
    name: str
    base: str | None
    directory: str = Field(serialization_alias="folder")
    is_trained: bool
    is_outdated: bool = False
    """The examples or the base have changed since training."""
    examples: list[Recording] = []
    trained_examples: list[Recording] = []
    """The examples that the model was trained on."""
    error: str | None = None
    """Why the examples cannot be listed."""


class NameRequest(BaseModel):
    name: Name


class TrainingRequest(BaseModel):
    base: str | None = Field(default=None, description="The id of a model to add these signs to.")


class VocabularyUpdate(TrainingRequest):
    """Only the keys that are present change."""

    name: Name | None = None


class MergeRequest(BaseModel):
    target: str = Field(description="The id of the vocabulary that receives the examples.")


def _describe_vocabulary(vocabulary: Vocabulary) -> VocabularyInfo:
    info = VocabularyInfo(
        id=vocabulary.id,
        name=vocabulary.metadata.name,
        base=vocabulary.metadata.base,
        directory=str(vocabulary.directory),
        is_trained=vocabulary.model_path.exists(),
    )
    try:
        info.examples = vocabulary.list_recordings()
        if record := vocabulary.get_training_record():
            info.trained_examples = record.examples
            info.is_outdated = vocabulary.is_model_outdated()
    except SignlensError as error:
        info.error = str(error)
    return info


def create_router(registry: ModelRegistry, store: VocabularyStore) -> APIRouter:
    router = APIRouter(tags=["teaching"])
    service = TrainingService(store, registry)
    queue_lock = asyncio.Lock()  # queued requests wait here, where they hold no thread
    queue_limiter = limits.ConcurrencyLimiter(16, "changes to taught signs")
    upload_limiter = limits.ConcurrencyLimiter(8, "new examples")

    async def run_exclusively(operation: Callable[[], Result]) -> Result:
        def run_with_file_lock() -> Result:
            with store.acquire_lock():
                return operation()

        with queue_limiter.acquire_slot():
            async with queue_lock:
                return await run_in_threadpool(run_with_file_lock)

    async def modify_vocabulary(key: str, operation: Callable[[Vocabulary], None]) -> VocabularyInfo:
        def apply_operation() -> VocabularyInfo:
            vocabulary = store.get_vocabulary(key)
            operation(vocabulary)
            return _describe_vocabulary(vocabulary)

        return await run_exclusively(apply_operation)

    @router.get("/vocabularies")
    def list_vocabularies() -> list[VocabularyInfo]:
        return [_describe_vocabulary(vocabulary) for vocabulary in store.list_vocabularies()]

    @router.post("/vocabularies", status_code=201)
    async def create_vocabulary(body: NameRequest) -> VocabularyInfo:
        """409 if the name is in use, ignoring case."""
        return await run_exclusively(lambda: _describe_vocabulary(store.create_vocabulary(body.name)))

    @router.patch("/vocabularies/{key}")
    async def update_vocabulary(key: str, body: VocabularyUpdate) -> VocabularyInfo:
        def apply_update(vocabulary: Vocabulary) -> None:
            service.validate_base(body.base)
            if body.name:
                store.validate_unique_name(body.name, excluded_id=key)
                vocabulary.update_metadata(name=body.name)
            if "base" in body.model_fields_set:
                vocabulary.update_metadata(base=body.base, training=vocabulary.get_training_record())

        return await modify_vocabulary(key, apply_update)

    @router.delete("/vocabularies/{key}", status_code=204)
    async def delete_vocabulary(key: str) -> None:
        """Deletes its examples, their cached copies, and its model."""
        await run_exclusively(lambda: store.get_vocabulary(key).delete_directory())

    @router.post("/vocabularies/{key}/merge")
    async def merge_vocabulary(key: str, body: MergeRequest) -> VocabularyInfo:
        """Moves its examples to `target`, then deletes it and its model. Returns `target`."""
        return await modify_vocabulary(
            body.target, lambda target: service.merge_vocabularies(store.get_vocabulary(key), target)
        )

    @router.post("/vocabularies/{key}/examples", status_code=201, openapi_extra=BINARY_BODY)
    async def add_example(key: str, label: Name, request: Request, signer: Name | None = None) -> Recording:
        """The body is a JPEG or PNG of a still sign, or a WebM or MP4 of a moving one."""
        suffix = SUFFIXES.get(request.headers.get("content-type", "").partition(";")[0])
        if not suffix:
            raise HTTPException(415, f"The Content-Type must be one of {', '.join(SUFFIXES)}.")
        with upload_limiter.acquire_slot():
            content = await read_body(request, limits.MAX_EXAMPLE_BYTES)
            return await run_exclusively(
                lambda: store.get_vocabulary(key).add_recording(content, suffix, label, signer or "")
            )

    @router.get("/vocabularies/{key}/examples/{file_name:path}", response_class=FileResponse)
    def get_example(key: str, file_name: str) -> FileResponse:
        return FileResponse(store.get_vocabulary(key).get_recording_path(file_name))

    @router.delete("/vocabularies/{key}/examples/{file_name:path}", status_code=204)
    async def delete_example(key: str, file_name: str) -> None:
        """Retrains if it was the last example of a sign or a person that the model was trained on."""
        await modify_vocabulary(key, lambda vocabulary: service.delete_example(vocabulary, file_name))

    @router.patch("/vocabularies/{key}/signs")
    async def rename_sign(key: str, label: str, body: NameRequest) -> VocabularyInfo:
        """Merges two signs if the name is in use. Retrains if the model has the sign."""
        return await modify_vocabulary(
            key, lambda vocabulary: service.rename_sign(vocabulary, label, body.name)
        )

    @router.delete("/vocabularies/{key}/signs", status_code=204)
    async def delete_sign(key: str, label: str) -> None:
        """Deletes all its examples. Retrains if the model has the sign."""
        await modify_vocabulary(key, lambda vocabulary: service.delete_sign(vocabulary, label))

    @router.post("/vocabularies/{key}/model")
    async def train_vocabulary(key: str, body: TrainingRequest) -> VocabularyInfo:
        """Responds once the model is ready. `/api/training` reports the progress."""
        return await modify_vocabulary(
            key, lambda vocabulary: service.train_vocabulary(vocabulary, body.base)
        )

    @router.get("/training")
    async def get_training_progress() -> TrainingProgress | None:
        """Null unless this server is training."""
        return service.progress

    @router.patch("/people")
    async def rename_person(signer: str, body: NameRequest) -> list[str]:
        """In every vocabulary; merges two people if the name is in use. Returns any failures."""
        return await run_exclusively(lambda: service.rename_person(signer, body.name))

    @router.delete("/people")
    async def delete_person(signer: Name) -> list[str]:
        """Deletes their examples and cached copies everywhere, and retrains. Returns any failures."""
        return await run_exclusively(lambda: service.delete_person(signer))

    return router
