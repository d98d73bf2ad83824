"""What `Classifier` and `Regressor` share: fitting, running, saving and exporting."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..layers import Dense, Layer, Sequential, Standardise, build_layer
from ..storage.destination import select_format
from ..storage.model_file import ModelFile, load_model, save_model, translate_model_errors
from ..storage.output import StrPath, whole_file
from ..training import Examples, Progress
from ..training.array_task import iterate_chunks
from ..training.settings import draw_seed
from .conventions import create_not_fitted_error
from .encoding import Encoder, read_table
from .fitting import fit_model
from .inputs import read_weights
from .networks import compute_outputs, count_outputs
from .parameters import Parameters, validate_parameters
from .scaling import scale_features
from .targets import ClassTargets, Targets


@dataclass(eq=False, repr=False)
class Estimator[T: Targets](Parameters):
    """A network over encoded, standardised features. `T` converts its targets and outputs."""

    def fit(
        self,
        x: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        validation: tuple[Any, ArrayLike] | None = None,
        checkpoint: StrPath | None = None,
        resume: bool = False,
        progress: Callable[[Progress], None] | None = None,
    ) -> Self:
        """Train from scratch on an array, a pandas or Polars frame, or a sparse matrix.

        By default, the L2 penalty and the length are selected on held-out rows, and the final run
        uses every row. With `epochs`, `minutes` or `patience` there is one run, which keeps the
        state that does best on `validation` or on `validation_fraction` of the rows. After an
        error, an earlier fit remains usable.
        """
        validate_parameters(self)
        encoder, features = Encoder.fit_transform(read_table(x))
        row_count = features.shape[0]
        targets, weights = self._fit_targets(y, row_count, read_weights(sample_weight, row_count))
        if self.network:
            targets.set_output_count(count_outputs(self.network, features.shape[1:]))
        data, held_out = Examples(features, targets.encode(y, row_count), weights), None
        if weights is not None:
            data = data.take(np.flatnonzero(weights))
        if validation is not None:
            features = encoder.transform(validation[0], type(self).__name__)
            held_out = Examples(features, targets.encode(validation[1], features.shape[0]))

        parameters = copy.copy(self)
        parameters.seed = draw_seed() if self.seed is None else self.seed
        path = Path(checkpoint) if checkpoint else None
        result = fit_model(parameters, targets, data, held_out, path, resume, progress)
        if result.evaluation and isinstance(targets, ClassTargets):
            targets.calibrate(result.evaluation.scores, result.evaluation.held_out)
        self._set_model(encoder, result.scaler, result.fit.network, targets)
        self.history_, self.diagnosis_ = result.fit.history, result.diagnosis
        self.steps_: int | None = self.history_.settings.steps
        self.l2_ = self.history_.settings.l2
        if self.history_.interrupted:
            raise KeyboardInterrupt  # so that a search over many fits stops too
        return self

    @property
    def coef_(self) -> Array:
        """w of a linear model, in the data's units, in the order of `encoded_feature_names_`."""
        return self._compute_linear_terms()[0]

    @property
    def intercept_(self) -> Array:
        """b of a linear model, in the data's units."""
        return self._compute_linear_terms()[1]

    @property
    def encoded_feature_names_(self) -> list[str]:
        """The name of each column that `encode_features` returns."""
        self._check_fitted()
        return self._encoder.list_feature_names()

    def encode_features(self, x: Any) -> Array:
        """`x` as the dense float32 input of `network_` and of the exported model."""
        features: Any = self._encode(x)
        features = features if isinstance(features, np.ndarray) else features.toarray()
        return np.where(np.isnan(features), self._scaler.mean, features).astype(np.float32)

    def save(self, path: StrPath) -> None:
        """Write the parameters, the encoding and the weights to one file. `augment` is omitted."""
        self._check_fitted()
        settings = {
            "parameters": self._serialise_parameters(),
            "network": self.network_.config(),
            "columns": self._encoder.names,
            "encoding": {
                "shape": self._encoder.shape,
                "categories": list(self._encoder.categories.items()),
                "indicators": self._encoder.indicators,
            },
            "output": self._targets.to_json(),
            "steps": self.steps_,
            "l2": self.l2_,
        }
        save_model(path, ModelFile(self.kind, settings, self.network_.state()))

    @classmethod
    def load(cls, path: StrPath) -> Self:
        file = load_model(path, cls.kind)
        with translate_model_errors(path):
            settings = file.settings
            scaler, body = map(build_layer, settings["network"]["layers"])
            if not isinstance(scaler, Standardise):
                raise TypeError("its first layer is not Standardise")
            Sequential(scaler.astype(np.float64), body).load_state(file.arrays)
            model = cls(**settings["parameters"])
            model.hidden = tuple(model.hidden) if isinstance(model.hidden, list) else model.hidden
            model.network = build_layer(body.config()) if model.network else None
            encoding = settings.get("encoding", {})  # version 0.1 took only numeric tables
            encoder = Encoder(
                tuple(encoding.get("shape", [scaler.features])),
                settings["columns"],
                dict(encoding.get("categories", [])),
                encoding.get("indicators", []),
            )
            output_count = count_outputs(body, (*encoder.shape[:-1], scaler.features))
            targets = model._load_targets(settings["output"], output_count)
            model._set_model(encoder, scaler, body, targets)
            model.steps_, model.l2_ = settings["steps"], settings.get("l2", 0.0)
        return model

    def export(self, path: StrPath) -> None:
        """Write an ONNX model from `encode_features(x)` to probabilities or predictions."""
        from ..inference.export import add_network
        from ..inference.graph import Graph

        self._check_fitted()
        select_format(path, {"onnx": [".onnx"]}, allow_gzip=False)
        graph, shape = Graph(), [None, *self._encoder.shape[:-1], self._scaler.features]
        scores = add_network(graph, self.network_, graph.input("input", shape))
        scale, shift = (term.astype(np.float32) for term in self._targets.get_output_affine())
        output = graph.add("Add", graph.add("Mul", scores, scale), shift)
        if isinstance(self._targets, ClassTargets):
            if self._targets.output_count == 1:  # the first class has a score of 0
                output = graph.add("Mul", output, np.array([0, 1], np.float32))
            output = graph.add("Softmax", output, axis=1)
        graph.output(output, "output", [None, None])
        with whole_file(path, "wb") as stream:
            stream.write(graph.to_bytes())

    def _serialise_parameters(self) -> dict[str, Any]:
        return self.get_params() | {"network": self.network is not None, "augment": None}

    def _set_model(self, encoder: Encoder, scaler: Standardise, body: Layer, targets: T) -> None:
        self._encoder, self._scaler, self._body, self._targets = encoder, scaler, body, targets
        self.network_, self.n_features_in_ = Sequential(scaler, body), encoder.shape[0]
        vars(self).pop("feature_names_in_", None)
        if encoder.names:
            self.feature_names_in_ = np.array(encoder.names, object)

    def _encode(self, x: Any) -> Array:
        self._check_fitted()
        return self._encoder.transform(x, type(self).__name__)

    def _iterate_scores(self, x: Any) -> Iterator[Array]:
        """The network's outputs as (rows, outputs), in chunks."""
        features = self._encode(x)
        for rows in iterate_chunks(features):
            scaled = scale_features(self._scaler, features[rows], allow_sparse=not self.network)
            yield compute_outputs(self._body, scaled)

    def _compute_linear_terms(self) -> tuple[Array, Array]:
        """w as (outputs, features) and b as (outputs,), with all the scaling folded in."""
        self._check_fitted()
        layers = [layer for _, layer in self._body.walk() if not layer.children()]
        if len(layers) != 1 or not isinstance(dense := layers[0], Dense):
            raise AttributeError("coef_ and intercept_ exist only for a linear model: hidden=()")
        scale, shift = self._targets.get_output_affine()
        weight = dense.weight.value / self._scaler.deviation[:, None] * scale
        return weight.T, dense.bias.value * scale + shift - self._scaler.mean @ weight

    def _check_fitted(self) -> None:
        if not hasattr(self, "network_"):
            raise create_not_fitted_error(type(self).__name__)

    def _fit_targets(
        self, y: ArrayLike, row_count: int, weights: Array | None
    ) -> tuple[T, Array | None]:
        """The converter of `y`, and the final row weights."""
        raise NotImplementedError

    def _load_targets(self, values: dict[str, Any], output_count: int) -> T:
        raise NotImplementedError
