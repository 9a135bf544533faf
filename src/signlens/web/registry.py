"""The models that the server offers. A request selects them by id, never by path."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.core.model_names import DEFAULT_MODEL, list_model_names, resolve_model_path
from signlens.model import Model, load
from signlens.reader import Reader
from signlens.web.errors import NotFoundError
from signlens.web.vocabularies import VocabularyStore

log = logging.getLogger("signlens")
MAX_MODELS_PER_REQUEST = 4
_MAX_CACHED_READERS = 8
_FileVersion = tuple[int, int, int]  # inode, modification time and size


class ModelRegistry:
    """Thread-safe. Taught models are reloaded when their files change, since servers can share a store."""

    def __init__(self, model_names: Sequence[str], store: VocabularyStore) -> None:
        """`model_names` are installed names or paths; they read together when a request selects none."""
        self._store = store
        self.preloaded_models = {name: load(name) for name in list_model_names()}
        self.default_model_ids = [
            self._preload_model(name) for name in dict.fromkeys(model_names or [DEFAULT_MODEL])
        ]
        self._taught_models: dict[str, tuple[_FileVersion, Model | None]] = {}
        self._readers: dict[tuple[Model, ...], Reader] = {}
        self._lock = threading.Lock()
        self.get_reader(self.select_models([])).stream()  # compiles the networks before the first frame

    def list_models(self) -> dict[str, Model]:
        with self._lock:
            self._synchronize_taught_models()
            taught_models = {key: model for key, (_, model) in self._taught_models.items() if model}
        return self.preloaded_models | taught_models

    def get_model(self, model_id: str) -> Model:
        if model_id in self.preloaded_models:
            return self.preloaded_models[model_id]
        models = self.list_models()
        if model_id not in models:
            raise NotFoundError(f"There is no such model; the ids are {', '.join(models)}.")
        return models[model_id]

    def select_models(self, model_ids: Sequence[str]) -> tuple[Model, ...]:
        """Return the models with `model_ids`, or the default models if it is empty."""
        if len(model_ids) > MAX_MODELS_PER_REQUEST:
            raise SignlensError(f"At most {MAX_MODELS_PER_REQUEST} models read together.")
        return tuple(map(self.get_model, dict.fromkeys(model_ids or self.default_model_ids)))

    def get_reader(self, models: tuple[Model, ...]) -> Reader:
        """Return a reader from an LRU cache."""
        with self._lock:
            reader = self._readers.pop(models, None) or Reader(models, parallel=True)
            self._readers = dict([*self._readers.items(), (models, reader)][-_MAX_CACHED_READERS:])
        return reader

    def _preload_model(self, name: str) -> str:
        if name in list_model_names():
            return name
        model_id = resolve_model_path(name).stem
        if model_id in self.preloaded_models:
            model_id = f"{model_id}-{len(self.preloaded_models)}"
        self.preloaded_models[model_id] = load(name)
        return model_id

    def _synchronize_taught_models(self) -> None:
        """Open streams keep the model that they started with."""
        previous, self._taught_models = self._taught_models, {}
        for vocabulary in self._store.list_vocabularies():
            try:
                status = vocabulary.model_path.stat()
            except OSError:
                continue
            version = (status.st_ino, status.st_mtime_ns, status.st_size)
            previous_version, model = previous.get(vocabulary.id, (None, None))
            if version != previous_version:
                model = _load_taught_model(vocabulary.model_path)
            self._taught_models[vocabulary.id] = (version, model)
        available = {*self.preloaded_models.values(), *(model for _, model in self._taught_models.values())}
        self._readers = {
            models: reader for models, reader in self._readers.items() if set(models) <= available
        }


def _load_taught_model(path: Path) -> Model | None:
    try:
        return load(path)
    except SignlensError as error:
        log.warning(f"{error}; train it again")
        return None
