"""Reference transcripts of uncut recordings, as label tokens."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from signlens.datasets.dataset import Annotation, Example, get_label_key


def tokenize_transcript(tokens: Sequence[str], labels: Iterable[str]) -> tuple[str, ...]:
    """Match `tokens` to a model's `labels`, longest match first.

    Consecutive tokens that form a label of several words, such as "thank you", become that label.
    A token that is no label is kept.
    """
    labels_by_words = {tuple(get_label_key(label).split()): label for label in labels}
    max_length = max(map(len, labels_by_words), default=1)
    words = [tuple(get_label_key(token).split()) for token in tokens]
    matched: list[str] = []
    index = 0
    while index < len(tokens):
        for length in range(min(max_length, len(tokens) - index), 0, -1):
            if label := labels_by_words.get(sum(words[index : index + length], ())):
                break
        else:
            label, length = tokens[index], 1
        matched.append(label)
        index += length
    return tuple(matched)


def join_spans(examples: Iterable[Example]) -> list[Example]:
    """Replace the time spans of each video, signer and split by one uncut example with their transcript.

    The result's span runs from the first start to the last end, since the video outside it may hold
    signs that nobody annotated. Examples without a span are returned unchanged.
    """
    joined: list[Example] = []
    groups: dict[object, list[tuple[tuple[float, float], Example]]] = defaultdict(list)
    for example in examples:
        if example.span:
            groups[example.path, example.signer, example.split].append((example.span, example))
        else:
            joined.append(example)
    for group in groups.values():
        group.sort(key=lambda entry: entry[0])
        transcript = tuple(token for _, example in group for token in example.transcript or [example.label])
        span = group[0][0][0], max(end for (_, end), _ in group)
        annotations = (Annotation(" ".join(transcript)),)
        joined.append(replace(group[0][1], annotations=annotations, span=span, transcript=transcript))
    return joined
