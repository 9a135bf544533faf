"""Builds a new model's labels from the data set's label names and the settings."""

import unicodedata
from collections.abc import Sequence

from signlens.core.errors import SettingError
from signlens.core.manifest import Action, Label, Manifest
from signlens.datasets.dataset import get_label_key
from signlens.training.settings import Settings

# These apply only in an alphabet. In other vocabularies, SPACE and NOTHING are ordinary words.
_DEFAULT_ACTIONS: dict[str, Action] = {
    "space": "space",
    "del": "delete",
    "delete": "delete",
    "nothing": "nothing",
}


def is_alphabet(names: Sequence[str]) -> bool:
    """Return whether every name, apart from action names, is one letter or digit with optional accents."""
    base_characters = [
        [character for character in get_label_key(name) if not unicodedata.combining(character)]
        for name in names
        if name.lower() not in _DEFAULT_ACTIONS
    ]
    return bool(base_characters) and all(len(base) == 1 and base[0].isalnum() for base in base_characters)


def build_labels(names: Sequence[str], settings: Settings, base_labels: Sequence[Label] = ()) -> list[Label]:
    """Append the new `names` to `base_labels`, which keep their indices."""
    labels = {get_label_key(label.name): label for label in base_labels}
    has_actions = is_alphabet([*labels, *names])
    for name in names:
        action = _DEFAULT_ACTIONS.get(name.lower()) if has_actions else None
        labels.setdefault(get_label_key(name), Label(name=name, action=action))
    for field in ("action", "display", "spoken"):
        for name, value in getattr(settings, field).items():
            key = get_label_key(name)
            if key not in labels:
                raise SettingError(f"{field}.{name}: the data has no label {name}")
            labels[key] = labels[key].model_copy(update={field: value})
    return list(labels.values())


def format_backbone_credit(name: str) -> str:
    return f"Backbone: timm/{name}, pretrained on ImageNet, under its own licence"


def create_manifest(names: Sequence[str], settings: Settings, base: Manifest | None = None) -> Manifest:
    """Start a manifest for the labels `names`. It inherits `base`, except its name and scores."""
    labels = build_labels(names, settings, base.labels if base else [])
    is_fingerspelling = settings.is_fingerspelling
    if is_fingerspelling is None and base:
        is_fingerspelling = base.is_fingerspelling
        if is_fingerspelling:
            labels[len(base.labels) :] = [
                label.model_copy(update={"is_word": not is_alphabet([label.name])})
                for label in labels[len(base.labels) :]
            ]
    elif is_fingerspelling is None:
        is_fingerspelling = is_alphabet([label.name for label in labels if not label.action])
    return (base or Manifest(labels=labels)).model_copy(
        update={
            "name": settings.name,
            "description": settings.description,
            "scores": [],
            "confusions": [],
            "labels": labels,
            "is_fingerspelling": is_fingerspelling,
        }
    )
