"""Turns a plan into jobs: skips the inputs whose results are up to date, and reserves the other outputs."""

import os
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from signlens.batch.jobs import Job, ReaderConfig
from signlens.batch.plan import Plan, PlannedInput
from signlens.core.errors import SignlensError
from signlens.core.files import compute_file_digest
from signlens.core.overwrite import NO_DIGEST, OutputDirectory, OutputFile, compute_digest, reserve_output


@dataclass
class Schedule:
    jobs: list[Job] = field(default_factory=list)
    errors: list[SignlensError] = field(default_factory=list)
    """Includes one for each input whose output the overwrite rule refuses."""
    skipped_count: int = 0


class CompletionLog:
    """Reads the log of `plan`'s output directories; `OutputFile.write` appends to it."""

    def __init__(self, plan: Plan, config: ReaderConfig) -> None:
        self._plan = plan
        # Models and the word list count by content, not by path.
        content_digests = [
            compute_file_digest(path) for path in config.dependency_paths if plan.result_directory
        ]
        options = replace(config, model_names=(), word_list_path=None)
        self._config_digest = compute_digest(
            (version("signlens"), content_digests, options, plan.output_format)
        )

    def build_schedule(self, *, skip_completed: bool) -> Schedule:
        schedule = Schedule(errors=list(self._plan.errors))
        for planned in self._plan.inputs:
            input_digest = self._compute_input_digest(planned)
            try:
                if skip_completed and self._is_completed(planned, input_digest):
                    schedule.skipped_count += 1
                    continue
                source_path = planned.input.path
                result = self._reserve(planned.result_path, self._plan.result_directory, source_path)
                annotation = self._reserve(
                    planned.annotation_path, self._plan.annotation_directory, source_path
                )
                schedule.jobs.append(Job(planned.input.source, result, annotation, input_digest))
            except SignlensError as error:
                schedule.errors.append(error)
        return schedule

    def _compute_input_digest(self, planned: PlannedInput) -> str:
        """Computed before the input is read, so that a file that changes meanwhile is read again."""
        if not (planned.result_path and planned.input.path):
            return NO_DIGEST
        try:
            stat = planned.input.path.stat()
        except OSError:
            return NO_DIGEST
        # A copy can preserve size and mtime, but not ctime.
        file_state = os.path.realpath(planned.input.path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        annotation_path = planned.annotation_path and os.path.realpath(planned.annotation_path)
        return compute_digest((self._config_digest, file_state, annotation_path))

    def _is_completed(self, planned: PlannedInput, input_digest: str) -> bool:
        directory, path = self._plan.result_directory, planned.result_path
        if not (directory and path and directory.get_records(path)) or input_digest == NO_DIGEST:
            return False
        if not all(output.exists() for output in (path, planned.annotation_path) if output):
            return False
        record = directory.find_record(path)
        if record is None and not self._plan.overwrite:  # the user edited the latest version
            record = directory.get_records(path)[-1]
        return record is not None and record.input_digest == input_digest

    def _reserve(
        self, path: Path | None, directory: OutputDirectory | None, source_path: Path | None
    ) -> OutputFile | None:
        if path is None:
            return None
        if directory is None:
            return reserve_output(path, overwrite=self._plan.overwrite, source=source_path)
        return directory.reserve(path, directory.compute_source_digest(source_path), require_same_source=True)
