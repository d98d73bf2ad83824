"""Choosing the images to validate on."""

from collections import defaultdict
from collections.abc import Sequence

from slidewise.core.training import split_by_group

from .dataset import Scene

_VALIDATION_FRACTION = 0.2
_VALIDATION_LIMIT = 300  # images; more would only use up the time budget
_GAP_FRACTION = 0.04  # of a video, left unused between its training and validation frames
_FEW_EMPTY_COUNT = 50  # so few empty scenes were each supplied for a reason, and are all trained on


def split_scenes(scenes: Sequence[Scene], seed: int) -> tuple[list[Scene], list[Scene]]:
    """Training and validation scenes. Both lists hold objects, or every scene is for training.

    Neighbouring frames are nearly identical, so a random split would validate on training data. A
    video validates on its last frames that hold objects, after a gap.
    """
    training: list[Scene] = []
    videos: dict[str, list[Scene]] = defaultdict(list)
    stills: list[Scene] = []
    has_few_empty = sum(not has_objects(scene) for scene in scenes) < _FEW_EMPTY_COUNT
    labelled_sequences = {scene.image.sequence for scene in scenes if has_objects(scene)} - {None}
    for scene in scenes:
        sequence = scene.image.sequence
        if has_few_empty and not has_objects(scene) and sequence not in labelled_sequences:
            training.append(scene)
        elif sequence is None:
            stills.append(scene)
        else:
            videos[sequence].append(scene)

    fraction = min(_VALIDATION_FRACTION, _VALIDATION_LIMIT / len(scenes))
    validation: list[Scene] = []
    for frames in videos.values():
        if len(frames) < 5:
            stills += frames
            continue
        frames.sort(key=lambda scene: scene.image.frame or 0)
        indices = [i for i, scene in enumerate(frames) if has_objects(scene)] or range(len(frames))
        first = indices[-max(round(fraction * len(indices)), 1)]
        validation += frames[first:]
        training += frames[: max(first - max(round(_GAP_FRACTION * len(frames)), 1), 0)]
    # Stills with and without objects are split apart, so that both kinds reach both lists.
    for subset in (
        [s for s in stills if has_objects(s)],
        [s for s in stills if not has_objects(s)],
    ):
        if subset:
            groups = [scene.image.sequence or scene.image.path.resolve() for scene in subset]
            training_indices, validation_indices = split_by_group(groups, fraction, seed)
            training += [subset[index] for index in training_indices]
            validation += [subset[index] for index in validation_indices]
    if not all(any(map(has_objects, part)) for part in (training, validation)):
        return list(scenes), []
    return training, validation


def has_objects(scene: Scene) -> bool:
    return len(scene.image.boxes) > 0
