"""Readers that turn every supported data set format into one `Dataset`."""

from signlens.datasets.dataset import Annotation, Dataset, Example
from signlens.datasets.reader import Data, read_dataset

__all__ = ["Annotation", "Data", "Dataset", "Example", "read_dataset"]
