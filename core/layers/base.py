"""What every layer offers: two passes, named arrays, and a description to rebuild it from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array
from ..errors import InputError, ModelError

type Config = dict[str, Any]

_LAYER_CLASSES: dict[str, type[Layer]] = {}


@dataclass(eq=False)
class Parameter:
    """Trainable values, and the loss's gradient with respect to them.

    Layers write both arrays in place, so a trainer may swap them for views of one flat buffer.
    """

    value: Array
    decays: bool = True  # whether weight decay applies
    rate_scale: float = 1.0  # multiplies the learning rate; 0 freezes the parameter
    grad: Array = field(init=False)

    def __post_init__(self) -> None:
        self.grad = np.zeros(self.value.shape, self.value.dtype)


def gaussian(
    shape: tuple[int, ...], rng: np.random.Generator | None, sigma: float | None = None
) -> Array:
    """Initial weights from N(0, sigma^2); zeros without a generator, for weights to be loaded.

    The last axis counts outputs. Sigma defaults to sqrt(2 / fan-in), which keeps the size of the
    signal steady through ReLU layers.
    """
    if rng is None:
        return np.zeros(shape, np.float32)
    if sigma is None:
        sigma = float(np.sqrt(2 / np.prod(shape[:-1])))
    return rng.normal(0, sigma, shape).astype(np.float32)


class Module:
    """A group of named arrays that are trained and saved together.

    Attributes that are a `Parameter` or a `Module`, or a list of them, are discovered
    automatically. `buffers` names the arrays that are saved but not trained.
    """

    buffers: ClassVar[tuple[str, ...]] = ()

    def children(self) -> dict[str, Module]:
        return self._find_attributes(Module)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and its descendants, each with the prefix of its arrays' names."""
        yield prefix, self
        for name, child in self.children().items():
            yield from child.walk(f"{prefix}{name}.")

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter by name. A repeated layer instance raises InputError."""
        parameters, prefixes = {}, dict[int, str]()
        for prefix, module in self.walk():
            if (first := prefixes.setdefault(id(module), prefix)) != prefix:
                raise InputError(
                    f"one {type(module).__name__} instance is used at both {first[:-1]!r} and "
                    f"{prefix[:-1]!r}, which would give wrong gradients; create one for each use"
                )
            for name, parameter in module._find_attributes(Parameter).items():
                parameters[prefix + name] = parameter
        return parameters

    def state(self) -> dict[str, Array]:
        """Every array that defines the module. They are references, not copies."""
        arrays = {name: parameter.value for name, parameter in self.parameters().items()}
        for prefix, module in self.walk():
            arrays |= {prefix + name: getattr(module, name) for name in module.buffers}
        return arrays

    def load_state(self, arrays: Mapping[str, Array]) -> None:
        state = self.state()
        for name, target in state.items():
            if name not in arrays or arrays[name].shape != target.shape:
                actual = arrays[name].shape if name in arrays else "no such array"
                raise ModelError(
                    f"the weights {name!r} must have shape {target.shape}, got {actual}; "
                    "train the model again"
                )
        for name, target in state.items():
            target[...] = arrays[name]

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the module in place, for example to float64 for a gradient check."""
        for parameter in self.parameters().values():
            parameter.value = parameter.value.astype(dtype)
            parameter.grad = parameter.grad.astype(dtype)
        for _, module in self.walk():
            for name in module.buffers:
                setattr(module, name, getattr(module, name).astype(dtype))
        return self

    def scale_learning_rate(self, factor: float) -> Self:
        """Train this group of parameters at `factor` times the optimiser's learning rate."""
        for parameter in self.parameters().values():
            parameter.rate_scale = factor
        return self

    def freeze(self) -> Self:
        """Stop training from changing the parameters and batch norm's moving averages."""
        for child in self.children().values():
            child.freeze()
        return self.scale_learning_rate(0)

    def _find_attributes[T](self, kind: type[T]) -> dict[str, T]:
        matches = {}
        for name, value in vars(self).items():
            if isinstance(value, kind):
                matches[name] = value
            elif isinstance(value, list | tuple) and not name.startswith("_"):
                matches |= {f"{name}.{i}": v for i, v in enumerate(value) if isinstance(v, kind)}
        return matches


class Layer(Module):
    """A differentiable function. `backward` follows a `forward` that had `training=True`.

    `arguments` names the attributes that the constructor needs.
    """

    arguments: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # The latest definition of a name wins, as in a notebook, but never over a built-in layer.
        if not _is_built_in(_LAYER_CLASSES.get(cls.__name__)):
            _LAYER_CLASSES[cls.__name__] = cls

    def forward(self, x: Array, training: bool = False) -> Array:
        """The output. Only a training pass stores anything, so inference is thread-safe."""
        raise NotImplementedError

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        """Given dL/d(output), fill in each parameter's `grad` and return dL/d(input).

        Without `need_input` a layer may skip the input's gradient; the result is then undefined.
        """
        raise NotImplementedError

    def is_trainable(self) -> bool:
        """Whether any parameter is not frozen."""
        return any(parameter.rate_scale for parameter in self.parameters().values())

    def config(self) -> Config:
        """The architecture as JSON, without weights: the inverse of `build_layer`."""
        name = type(self).__name__
        if _is_built_in(_LAYER_CLASSES[name]) and _LAYER_CLASSES[name] is not type(self):
            raise ModelError(f"the class name {name!r} is that of a built-in layer; rename yours")
        return {"kind": name} | {key: getattr(self, key) for key in self.arguments}


def _is_built_in(layer_class: type[Layer] | None) -> bool:
    return layer_class is not None and layer_class.__module__.startswith("slidewise.")


def build_layer(config: Config) -> Layer:
    """The layer that `Layer.config` described, ready for `load_state`."""
    try:
        arguments = dict(config)
        layer_class = _LAYER_CLASSES[arguments.pop("kind")]
        layers = [build_layer(inner) for inner in arguments.pop("layers", ())]
        return layer_class(*layers, **arguments)
    except (KeyError, TypeError, ValueError, MemoryError) as error:
        raise ModelError(
            f"the network has a layer that this version cannot build ({error}); upgrade Slidewise"
        ) from error
