"""Trains vocabularies, and keeps each model consistent with edits to its examples."""

from dataclasses import dataclass, replace

from signlens.core.errors import SignlensError
from signlens.datasets.dataset import format_truncated_list
from signlens.training.train import train
from signlens.web.errors import NotFoundError
from signlens.web.registry import ModelRegistry
from signlens.web.vocabularies import Column, Vocabulary, VocabularyStore


@dataclass(frozen=True)
class TrainingProgress:
    vocabulary_id: str
    stage: str
    fraction: float | None
    """Of this stage, 0..1; None if its length is unknown."""


class TrainingService:
    """Callers hold the store's lock. Methods that retrain return the messages of any failures."""

    def __init__(self, store: VocabularyStore, registry: ModelRegistry) -> None:
        self._store = store
        self._registry = registry
        self.progress: TrainingProgress | None = None

    def validate_base(self, base: str | None) -> None:
        # A taught base would carry its signers into a model from which they could not be deleted.
        if base is not None and base not in self._registry.preloaded_models:
            raise SignlensError(
                f"Start from one of these models: {', '.join(self._registry.preloaded_models)}."
            )

    def train_vocabulary(self, vocabulary: Vocabulary, base: str | None) -> None:
        self.validate_base(base)
        if not vocabulary.list_recordings():
            raise SignlensError("Record some examples first.")

        def report_progress(stage: str, completed: float, total: float | None) -> None:
            self.progress = TrainingProgress(vocabulary.id, stage, completed / total if total else None)

        report_progress("Starting", 0, None)
        try:
            model = train(
                vocabulary.directory,
                init=self._registry.preloaded_models[base] if base else None,
                name=vocabulary.metadata.name,
                progress=report_progress,
            )
            vocabulary.save_model(model, base)
        finally:
            self.progress = None

    def delete_example(self, vocabulary: Vocabulary, file_name: str) -> None:
        vocabulary.get_recording_path(file_name)
        self._delete_rows(vocabulary, "file_name", file_name)

    def delete_sign(self, vocabulary: Vocabulary, label: str) -> None:
        _validate_label_exists(vocabulary, label)
        self._delete_rows(vocabulary, "label", label)

    def delete_person(self, signer: str) -> list[str]:
        """Delete `signer` from every vocabulary before any retraining, which is slow."""
        invalidated: list[Vocabulary] = []

        def delete_signer_rows(vocabulary: Vocabulary) -> None:
            vocabulary.recover_partial_writes()
            if _delete_invalid_model(vocabulary, "signer", signer):
                invalidated.append(vocabulary)
            vocabulary.delete_rows("signer", signer)

        failures = self._store.apply_to_each(delete_signer_rows)
        failures = [f"The deletion failed in {failure}" for failure in failures]
        for vocabulary in invalidated:
            try:
                self._retrain_vocabulary(vocabulary)
            except SignlensError as error:
                failures.append(f"{vocabulary.metadata.name}: {error}")
        return failures

    def rename_sign(self, vocabulary: Vocabulary, label: str, new_label: str) -> None:
        """If `new_label` exists, the two signs merge."""
        _validate_label_exists(vocabulary, label)
        record = vocabulary.get_training_record()
        vocabulary.replace_values("label", label, new_label)
        if record and label != new_label and any(example.label == label for example in record.examples):
            self._retrain_vocabulary(vocabulary)

    def rename_person(self, signer: str, new_signer: str) -> list[str]:
        """Rename `signer` in every vocabulary. If `new_signer` exists, the two people merge."""

        def rename_signer(vocabulary: Vocabulary) -> None:
            record = vocabulary.get_training_record()
            vocabulary.replace_values("signer", signer, new_signer)
            if not record or signer == new_signer:
                return
            examples = [
                replace(example, signer=new_signer) if example.signer == signer else example
                for example in record.examples
            ]
            if examples != record.examples:
                vocabulary.update_metadata(training=record.model_copy(update={"examples": examples}))
            # The validation score was split by signer, so it has counted one person as two.
            if {signer, new_signer} <= {example.signer for example in record.examples}:
                self._retrain_vocabulary(vocabulary)

        return self._store.apply_to_each(rename_signer)

    def merge_vocabularies(self, source: Vocabulary, target: Vocabulary) -> None:
        """Move the examples of `source` to `target`, then delete `source` and its model."""
        if source.id == target.id:
            raise SignlensError("A vocabulary cannot be merged with itself.")
        if paths := source.list_untracked_files():
            names = format_truncated_list([str(path) for path in paths])
            raise SignlensError(f"Merging would delete files that metadata.csv does not list: {names}")
        target.copy_recordings(source)
        source.delete_directory()

    def _delete_rows(self, vocabulary: Vocabulary, column: Column, value: str) -> None:
        is_model_deleted = _delete_invalid_model(vocabulary, column, value)
        vocabulary.delete_rows(column, value)
        if is_model_deleted:
            self._retrain_vocabulary(vocabulary)

    def _retrain_vocabulary(self, vocabulary: Vocabulary) -> None:
        try:
            if vocabulary.list_recordings():
                self.train_vocabulary(vocabulary, vocabulary.metadata.base)
        except SignlensError as error:
            raise SignlensError(f"The change is saved, but training again failed. {error}") from error


def _validate_label_exists(vocabulary: Vocabulary, label: str) -> None:
    if not any(recording.label == label for recording in vocabulary.list_recordings()):
        raise NotFoundError("There is no such sign.")


def _delete_invalid_model(vocabulary: Vocabulary, column: Column, value: str) -> bool:
    """Delete the model if deleting these rows removes a sign or a person that it was trained on."""
    record = vocabulary.get_training_record()
    if record is None:
        return False
    recordings = vocabulary.list_recordings()
    remaining = [recording for recording in recordings if getattr(recording, column) != value]
    affected = [example for example in (*recordings, *record.examples) if getattr(example, column) == value]
    labels = {example.label for example in affected} - {recording.label for recording in remaining}
    signers = {example.signer for example in affected} - {recording.signer for recording in remaining}
    # File names also match a person whose name was edited in metadata.csv after training.
    file_names = {example.file_name for example in affected if example.signer in signers}
    is_invalid = any(
        example.label in labels or example.signer in signers or example.file_name in file_names
        for example in record.examples
    )
    if is_invalid:
        vocabulary.delete_model()
    return is_invalid
