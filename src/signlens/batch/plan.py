"""Expands the inputs of `read`, and assigns each its output paths."""

import functools
import itertools
import logging
import mimetypes
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from signlens.core.errors import SettingError, SignlensError
from signlens.core.files import get_file_id, list_files
from signlens.core.overwrite import OutputDirectory, is_same_source
from signlens.media import POSE_SUFFIX, SUFFIXES, UNSUPPORTED_SUFFIXES, is_live, photos
from signlens.outputs.formats import SINGLE_INPUT_FORMATS, Format, get_suffix
from signlens.outputs.media_files import VIDEO_SUFFIXES

log = logging.getLogger("signlens")
_FORMATS_BY_SUFFIX: dict[str, Format] = {
    **{get_suffix(output_format): output_format for output_format in get_args(Format)},
    ".jsonl": "json",
    ".ndjson": "json",
}
# Formats of documents and annotations that Python's table of MIME types lacks in some versions.
_DOCUMENT_SUFFIXES = {
    *[".ass", ".ssa", ".sbv", ".ttml", ".textgrid", ".pfsx", ".yaml", ".yml", ".parquet", ".npy", ".npz"],
    *[".docx", ".xlsx", ".pptx", ".odt", ".ods", ".rtf", ".gz", ".signlens", ".onnx", ".safetensors"],
}
_MAX_LISTED_FILES = 5


class Input(NamedTuple):
    source: str
    relative_path: Path
    """Its path below an output directory, before the suffix is replaced."""

    @property
    def path(self) -> Path | None:
        """None for a camera or URL."""
        return None if is_live(self.source) else Path(self.source)


class PlannedInput(NamedTuple):
    input: Input
    result_path: Path | None
    annotation_path: Path | None


@dataclass(frozen=True)
class Plan:
    inputs: list[PlannedInput]
    errors: list[SignlensError]
    """For input directories that are empty or cannot be listed, and for their unsupported media."""
    output_format: Format
    combined_path: Path | None
    """One file for all results."""
    result_directory: OutputDirectory | None
    annotation_directory: OutputDirectory | None
    overwrite: bool
    is_multiple: bool
    """Whether the arguments were several inputs or a directory."""

    @property
    def is_corpus(self) -> bool:
        """Whether several files, and no live source, are read into a directory."""
        has_only_files = bool(self.inputs) and all(planned.input.path for planned in self.inputs)
        return self.is_multiple and self.result_directory is not None and has_only_files


def build_plan(
    arguments: Sequence[str],
    *,
    output_format: Format | None = None,
    output: str | None = None,
    annotate: str | None = None,
    overwrite: bool = False,
    dependency_paths: Sequence[Path] = (),
) -> Plan:
    """Raises `SettingError` if the options conflict, or an output is an input or a dependency."""
    is_multiple = len(arguments) > 1 or any(map(_is_directory, arguments))
    result_directory = _open_directory(output, is_multiple, overwrite)
    annotation_directory = _open_directory(annotate, is_multiple, overwrite)
    combined_path = Path(output) if output and not result_directory else None
    annotation_path = Path(annotate) if annotate and not annotation_directory else None
    output_format = _select_format(output_format, combined_path)
    if output_format == "pose" and not output:
        raise SettingError("--format pose is binary, so it requires --output")
    media_directories = [annotation_directory, result_directory if output_format == "pose" else None]
    inputs, errors = _expand_arguments(arguments, [*filter(None, media_directories)])

    if len(inputs) > 1 and output_format in SINGLE_INPUT_FORMATS and not result_directory:
        raise SettingError(
            f"--format {output_format} holds one input; for several, --output must be a directory"
        )
    if len(inputs) > 1 and annotation_path:
        raise SettingError("for several inputs, --annotate must be a directory")
    if annotation_path and annotation_path.suffix.lower() not in {*photos.SUFFIXES, *VIDEO_SUFFIXES}:
        raise SettingError(
            f"--annotate {annotation_path}: expected .jpg, .png or .webp for a photo, "
            f"or one of {', '.join(VIDEO_SUFFIXES)} for a video"
        )

    result_paths: Sequence[Path | None] = [None] * len(inputs)
    if result_directory:
        result_paths = _assign_paths(result_directory, inputs, [get_suffix(output_format)] * len(inputs))
    annotation_paths: Sequence[Path | None] = [annotation_path] * len(inputs)
    if annotation_directory:
        suffixes = [
            ".jpg" if item.relative_path.suffix.lower() in photos.SUFFIXES else ".mp4" for item in inputs
        ]
        annotation_paths = _assign_paths(annotation_directory, inputs, suffixes)
    _validate_distinct_paths(
        [*(item.path for item in inputs if item.path), *dependency_paths],
        [path for path in [combined_path, *result_paths, *annotation_paths] if path],
    )
    if combined_path:
        _validate_suffix(combined_path, output_format)
    return Plan(
        list(map(PlannedInput, inputs, result_paths, annotation_paths)),
        errors,
        output_format,
        combined_path,
        result_directory,
        annotation_directory,
        overwrite,
        is_multiple,
    )


def _is_directory(name: str) -> bool:
    return not is_live(name) and os.path.isdir(name)  # noqa: PTH112 - Path raises for a name that is too long


def _open_directory(name: str | None, is_multiple: bool, overwrite: bool) -> OutputDirectory | None:
    """None if `name` is empty or denotes a file."""
    if not name:
        return None
    is_new_directory = is_multiple and not Path(name).suffix and not os.path.exists(name)  # noqa: PTH110
    if _is_directory(name) or name.endswith(("/", os.sep)) or is_new_directory:
        return OutputDirectory(Path(name), overwrite=overwrite)
    return None


def _select_format(requested_format: Format | None, path: Path | None) -> Format:
    return requested_format or _FORMATS_BY_SUFFIX.get(path.suffix.lower() if path else "", "text")


@functools.cache
def _get_mime_type(suffix: str) -> str:
    """From Python's own table, because the system's differs between machines."""
    return mimetypes.MimeTypes().guess_type(f"file{suffix}", strict=False)[0] or ""


def _validate_suffix(path: Path, output_format: Format) -> None:
    """Refuse a suffix that denotes a format other than `output_format`. `.txt` suits every text format."""
    suffix = path.suffix.lower()
    if suffix in _FORMATS_BY_SUFFIX:
        is_valid = _FORMATS_BY_SUFFIX[suffix] == output_format or (
            suffix == ".txt" and output_format != "pose"
        )
    elif suffix in {*SUFFIXES, *UNSUPPORTED_SUFFIXES, *_DOCUMENT_SUFFIXES}:
        is_valid = False
    else:
        is_valid = _get_mime_type(suffix) in ("", "text/plain", "application/octet-stream")
    if not is_valid:
        hint = "; --annotate writes photos and videos" if suffix in SUFFIXES - {POSE_SUFFIX} else ""
        raise SettingError(
            f"--output {path}: {suffix} denotes a format other than {output_format}; "
            f"expected {get_suffix(output_format)}{hint}"
        )


def _expand_arguments(
    arguments: Sequence[str], media_directories: Sequence[OutputDirectory]
) -> tuple[list[Input], list[SignlensError]]:
    inputs: list[Input] = []
    errors: list[SignlensError] = []
    for argument in arguments:
        if not _is_directory(argument):
            inputs.append(
                Input(argument, Path("live" if is_live(argument) else Path(argument).name or "input"))
            )
            continue
        try:
            paths = _list_media(Path(argument), media_directories, errors)
            inputs += [Input(str(path), path.relative_to(argument)) for path in paths]
        except SignlensError as error:
            errors.append(error)
    return inputs, errors


def _list_media(
    directory: Path, media_directories: Sequence[OutputDirectory], errors: list[SignlensError]
) -> list[Path]:
    """Appends unsupported media to `errors`, and warns about every other skipped file that might be media.

    What earlier runs wrote into `media_directories` is left out, as is v.pose beside v.mp4.
    """
    paths = []
    for path in list_files(directory):
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            errors.append(SignlensError(f"{path}: {path.suffix} is not supported; convert it to JPEG or MP4"))
        else:
            paths.append(path)
    skipped_names = [
        str(path.relative_to(directory))
        for path in paths
        if path.suffix.lower() not in SUFFIXES and not _is_document(path.suffix.lower())
    ]
    if skipped_names:
        listed_names = ", ".join(skipped_names[:_MAX_LISTED_FILES])
        if len(skipped_names) > _MAX_LISTED_FILES:
            listed_names += f" and {len(skipped_names) - _MAX_LISTED_FILES} more"
        log.warning(
            f"{directory}: skipped for an unknown suffix: {listed_names}. "
            "A file that is named as INPUT is read by its content"
        )
    media_paths = [
        path
        for path in paths
        if path.suffix.lower() in SUFFIXES
        and not any(_is_earlier_output(path, output) for output in media_directories)
    ]
    image_stems = {path.with_suffix("") for path in media_paths if path.suffix.lower() != POSE_SUFFIX}
    media_paths = [
        path
        for path in media_paths
        if path.suffix.lower() != POSE_SUFFIX or path.with_suffix("") not in image_stems
    ]
    if not media_paths:
        raise SignlensError(f"{directory}: contains no photos or videos")
    return media_paths


def _is_document(suffix: str) -> bool:
    mime_type = _get_mime_type(suffix)
    return (
        suffix in _FORMATS_BY_SUFFIX
        or suffix in _DOCUMENT_SUFFIXES
        or suffix in (".md", ".pdf", ".doc", ".xls")
        or mime_type.startswith("text/")
        or mime_type == "application/xml"
    )


def _is_earlier_output(path: Path, directory: OutputDirectory) -> bool:
    """Whether an earlier run wrote `path`, into an output directory inside an input directory."""
    if not path.resolve().is_relative_to(real_path := directory.path.resolve()):
        return False
    return directory.find_record(directory.path / path.resolve().relative_to(real_path)) is not None


def _assign_paths(directory: OutputDirectory, inputs: Sequence[Input], suffixes: Sequence[str]) -> list[Path]:
    """Give each input a path that is unique even if case is ignored: a.srt, a-2.srt and so on.

    An input keeps the path that the log records for it, so adding another input never renames its output.
    """
    default_paths = [
        directory.path / item.relative_path.with_suffix(suffix)
        for item, suffix in zip(inputs, suffixes, strict=True)
    ]
    collision_counts = Counter(map(_fold_case, default_paths))
    recorded_paths = {
        path: list(_iterate_recorded_paths(directory, path, collision_counts[_fold_case(path)]))
        for path in set(default_paths)
    }
    assigned_paths: dict[int, Path] = {}
    used_names: set[str] = set()

    def assign_first_unused(index: int, candidates: Iterator[Path]) -> None:
        if path := next((path for path in candidates if _fold_case(path) not in used_names), None):
            assigned_paths[index] = path
            used_names.add(_fold_case(path))

    for index, item in enumerate(inputs):
        if item.path and (candidates := recorded_paths[default_paths[index]]):
            assign_first_unused(index, _iterate_own_paths(directory, item.path, candidates))
    free_paths = {path: _iterate_free_paths(directory, path) for path in set(default_paths)}
    for index, default_path in enumerate(default_paths):
        if index not in assigned_paths:
            assign_first_unused(index, free_paths[default_path])
    return [assigned_paths[index] for index in range(len(inputs))]


def _fold_case(path: Path) -> str:
    return str(path).casefold()


def _iterate_numbered_paths(default_path: Path) -> Iterator[Path]:
    yield default_path
    for number in itertools.count(2):
        yield default_path.with_name(f"{default_path.stem}-{number}{default_path.suffix}")


def _iterate_recorded_paths(
    directory: OutputDirectory, default_path: Path, collision_count: int
) -> Iterator[tuple[Path, str | None]]:
    """Yield the numbered paths that are in the log, each with its latest source digest."""
    for index, path in enumerate(_iterate_numbered_paths(default_path)):
        if records := directory.get_records(path):
            yield path, records[-1].source_digest
        elif index >= collision_count:  # earlier gaps are inputs that failed
            return


def _iterate_own_paths(
    directory: OutputDirectory, source: Path, candidates: Sequence[tuple[Path, str | None]]
) -> Iterator[Path]:
    source_digest = directory.compute_source_digest(source)
    for path, recorded_digest in candidates:
        if recorded_digest and is_same_source(recorded_digest, source_digest):
            yield path
    for path, recorded_digest in candidates:
        # A record without a source cannot belong to an input that was added after it.
        with suppress(OSError):
            if recorded_digest is None and source.stat().st_ctime_ns <= path.stat().st_mtime_ns:
                yield path


def _iterate_free_paths(directory: OutputDirectory, default_path: Path) -> Iterator[Path]:
    """`default_path`, to which the overwrite rule then applies, and the numbered paths that no input owns."""
    for path in _iterate_numbered_paths(default_path):
        records = directory.get_records(path)
        if path == default_path or not records or records[-1].source_digest is None:
            yield path


def _validate_distinct_paths(input_paths: Sequence[Path], output_paths: Sequence[Path]) -> None:
    roles = dict.fromkeys(map(get_file_id, input_paths), "an input")
    for path in output_paths:
        file_id = get_file_id(path)
        if file_id in roles:
            raise SettingError(f"{path} is {roles[file_id]}, and would be overwritten")
        roles[file_id] = "another output"
