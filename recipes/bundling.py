"""Builds a bundled model from one data set with the ordinary trainer."""

import signlens
from recipes.data import DATA, credits_for
from signlens.cli.terminal import show_progress
from signlens.core.files import list_files
from signlens.core.model_names import BUNDLED_MODEL_DIRECTORY
from signlens.datasets import Example, read_dataset
from signlens.media import SUFFIXES


def bundle(name: str, background_dataset: str | None = None, **settings: object) -> None:
    """Train on the data set `name`. The model should read nothing in the media of `background_dataset`."""
    dataset = read_dataset(DATA / name)
    credits = credits_for(name)
    if background_dataset:
        dataset.examples += [Example(path, ()) for path in list_files(DATA / background_dataset, SUFFIXES)]
        credits += credits_for(background_dataset)
    with show_progress() as progress:
        model = signlens.train(dataset, name=name, progress=progress, **settings)
    manifest = model.manifest.model_copy(update={"credits": credits + model.manifest.credits})
    signlens.Model(manifest, model.assets).save(BUNDLED_MODEL_DIRECTORY / f"{name}.signlens")
    print(manifest.scores)
