"""Retraining on empty scenes alone.

With no objects to learn from, the usual loss is lowest for a network that never detects anything.
So only the false positives' logits are lowered; every other output, on the scenes and on synthetic
positives, is distilled from the starting network; and the run ends soon after they are gone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slidewise.core.layers import Layer
from slidewise.core.training import Settings

from ...network.compile import compile_model
from ...network.model import Model
from ...network.window import LOGIT
from ...scan.scanner import Scanner
from ...scan.search import Search
from ..samples.crops import Sampler, SamplingMix
from ..samples.dataset import Scene
from .fine_tuning import create_teacher
from .synthetic_positives import synthesise_positives

_MIX = SamplingMix(random=0.15, empty=0, occluded=0, rotated=0, unaugmented=0.3)
_TARGET_SCORE = 0.38  # the threshold of 0.5, less a margin for 8 bits and the next frame's noise
_LOGIT_MARGIN = 0.1  # aiming below the target reaches it in fewer steps
_SCENE_WEIGHT, _SYNTHETIC_WEIGHT = 0.05, 5.0  # of distillation on each kind of image
_VALIDATION_SCENE_COUNT = 40  # those with the highest-scoring false positives
_SYNTHETIC_MOSAIC_COUNT = 3


class FalsePositiveTask:
    """Its validation is how far the scenes' false positives, in sum, score above the target."""

    def __init__(
        self,
        network: Layer,
        scenes: Sequence[Scene],
        settings: Settings,
        start: Model,
        min_height: float,
        megapixels: float,
    ) -> None:
        self.network, self.settings, self.start = network, settings, start
        self.search, self.teacher = Search(min_height, _TARGET_SCORE), create_teacher(start)
        scanner, window = Scanner(start, None), start.window
        self._target_logit = scanner.convert_to_logit(_TARGET_SCORE) - _LOGIT_MARGIN
        detections = [self.search.run(scanner, self.search.load(s.image.path)) for s in scenes]
        order = np.argsort([-found.scores.max(initial=0) for found in detections], kind="stable")
        self._paths = [scenes[index].image.path for index in order[:_VALIDATION_SCENE_COUNT]]
        self.sampler = Sampler(scenes, window, _MIX, megapixels, [d.boxes for d in detections])
        self._synthetic = self.sampler.sample_examples(_SYNTHETIC_MOSAIC_COUNT)
        if window.features == "pixels":
            self._synthetic = synthesise_positives(network, window, self._synthetic)

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        mosaics = self.sampler.sample_batch(self.settings.batch_size, step, rng).pixels
        pixels = np.concatenate([mosaics, self._synthetic[None, step % len(self._synthetic)]])
        outputs = self.network.forward(self.start.window.compute_inputs(pixels), training=True)
        expected = self.teacher.classify_batch(pixels)
        actual = outputs.reshape(expected.shape)
        errors = actual - expected
        weights = np.full(errors.shape, _SCENE_WEIGHT / errors[..., LOGIT].size, errors.dtype)
        is_false = np.maximum(actual, expected)[..., LOGIT] > self._target_logit
        is_false[-1], is_synthetic = False, expected[-1, :, LOGIT] > 0
        errors[is_false, LOGIT] = np.maximum(actual[is_false, LOGIT] - self._target_logit, 0)
        weights[is_false, LOGIT] = 1 / self.settings.batch_size
        weights[-1, is_synthetic] = _SYNTHETIC_WEIGHT / max(int(is_synthetic.sum()), 1)
        self.network.backward((2 * weights * errors).reshape(outputs.shape), need_input=False)
        return float((weights * errors**2).sum())

    def validate(self) -> float:
        model = compile_model(self.network, self.start.window)
        scanner = Scanner(replace(model, calibration=self.start.calibration), None)
        scores = [self.search.run(scanner, self.search.load(path)).scores for path in self._paths]
        return float(np.log(np.concatenate(scores) / _TARGET_SCORE).sum())
