"""One directory for each label, optionally below or above train/, valid/ and test/."""

from collections import defaultdict

from signlens.datasets.dataset import Annotation, Dataset, Example, parse_split
from signlens.datasets.file_index import FileIndex
from signlens.media import SUFFIXES


def read_label_directories(index: FileIndex, dataset: Dataset) -> list[Example]:
    """Create an example for each media file. One outside any label directory gets an empty label."""
    directories_by_path = {path: index.get_directory_names(path) for path in index.list_files(SUFFIXES)}
    child_names: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for directories in set(directories_by_path.values()):
        for depth, name in enumerate(directories):
            child_names[directories[:depth]].add(name)
    # TRAIN and TEST are also signs, so these names mean splits only if all their siblings do.
    split_parents = {parent for parent, names in child_names.items() if all(map(parse_split, names))}
    top_names = child_names[()]

    examples, ambiguous_names, nested_directories = [], set(), set()
    for path, directories in directories_by_path.items():
        split, label_names = None, directories
        for depth, name in enumerate(directories):
            if directories[:depth] in split_parents:
                split, above, below = parse_split(name), directories[:depth], directories[depth + 1 :]
                # A lone top directory is a wrapper, as after extracting an archive.
                label_names = above if above and (len(top_names) > 1 or not below) else below
                if above and below and len(top_names) > 1:
                    nested_directories.add(index.root.joinpath(*directories[: depth + 1]))
                break
        if not split and len(directories) > 1 and parse_split(directories[0]):
            ambiguous_names.add(directories[0])
        examples.append(Example(path, (Annotation(next(iter(label_names), "")),), split=split))

    for name in sorted(ambiguous_names):
        sibling = min(other for other in top_names if not parse_split(other))
        dataset.errors.append(
            f"{index.root / name}: a split or a sign? If a split, move {sibling}/ away from it"
        )
    dataset.add_warning(
        "labelled by the top directory, not by the subdirectories; name separate data sets one by one",
        sorted(nested_directories),
    )
    return examples
