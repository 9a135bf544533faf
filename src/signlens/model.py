"""The public `Model` class, and `load`."""

import io
import os
from functools import cached_property
from pathlib import Path

from signlens.core.files import write_atomically
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets, write_model_archive
from signlens.core.model_names import DEFAULT_MODEL
from signlens.core.poses import PoseSequence
from signlens.core.results import Reading
from signlens.decoding.lexicon import Words
from signlens.media import Clip, Source
from signlens.reader import Reader
from signlens.recognizers.registry import load_model_file, load_named_model
from signlens.stream import Stream


class Model:
    """A vocabulary of signs, with the weights that recognize them. It is thread-safe."""

    def __init__(self, manifest: Manifest, assets: Assets) -> None:
        self.manifest = manifest
        self.assets = assets

    def __repr__(self) -> str:
        return f"<signlens model {self.manifest.name}: {len(self.labels)} signs>"

    @property
    def labels(self) -> list[str]:
        """The names of the signs that the model writes by default."""
        return [
            label.name for label in self.manifest.labels if not label.optional and not label.is_background
        ]

    def read(
        self,
        source: Source | Clip | PoseSequence,
        *,
        words: Words | None = None,
        actions: bool = False,
        threshold: float | None = None,
        word_timeout: float | None = None,
        keep_poses: bool = False,
    ) -> Reading:
        """Read a photo or video: a path, bytes, a PIL image, or a uint8 RGB array (height, width, 3).

        It also reads landmarks: a `.pose` file, a `PoseSequence` or a `Clip`. `keep_poses` returns the
        landmarks in `Reading.poses`.

        `words` is a word list, or its path, that spelled words are corrected to. `actions` enables the
        optional signs for space and delete. `threshold` replaces the model's minimum score. `word_timeout`
        is the seconds without a letter that end a spelled word.
        """
        return self._get_reader(words, actions, threshold, word_timeout).read(source, keep_poses=keep_poses)

    def stream(
        self,
        *,
        words: Words | None = None,
        actions: bool = False,
        threshold: float | None = None,
        word_timeout: float | None = None,
    ) -> Stream:
        """Start reading frames one at a time. The parameters are as for `read`."""
        return self._get_reader(words, actions, threshold, word_timeout).stream()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically. An existing file is replaced only by a model that loads."""
        archive = io.BytesIO()
        write_model_archive(archive, self.manifest, self.assets)
        load_model_file(archive, f"{path} was not written: the model")
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(archive.getbuffer())

    def _get_reader(
        self, words: Words | None, actions: bool, threshold: float | None, word_timeout: float | None
    ) -> Reader:
        if words is None and not actions and threshold is None and word_timeout is None:
            return self._default_reader
        return Reader(self, words=words, actions=actions, threshold=threshold, word_timeout=word_timeout)

    @cached_property
    def _default_reader(self) -> Reader:
        return Reader(self)


def load(model: str | os.PathLike[str] = DEFAULT_MODEL) -> Model:
    """Load an installed model by its name, or a .signlens file by its path."""
    return Model(*load_named_model(model))
