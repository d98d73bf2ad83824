"""What scikit-learn expects of an estimator, without depending on it."""

import sys
import warnings
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from ..errors import InputError, ModelError


@dataclass(eq=False, repr=False)
class Conventions:
    """Fields are the parameters. The constructor only stores them, and `fit` validates them."""

    kind: ClassVar[str]  # "classifier" or "regressor"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        names = self.get_params().keys()
        if unknown := params.keys() - names:
            raise InputError(f"unknown parameter {min(unknown)}; choose from {', '.join(names)}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{field.name}={value}"
            for field in fields(self)
            if (value := repr(getattr(self, field.name))) != repr(field.default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        tags = sys.modules["sklearn.utils"]  # only scikit-learn calls this, so it is loaded
        is_classifier = self.kind == "classifier"
        return tags.Tags(
            estimator_type=self.kind,
            target_tags=tags.TargetTags(required=True, multi_output=not is_classifier),
            classifier_tags=tags.ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else tags.RegressorTags(),
            input_tags=tags.InputTags(sparse=True, string=True, allow_nan=True),
        )


def create_not_fitted_error(name: str) -> ModelError:
    """A ModelError that is also scikit-learn's NotFittedError, if the program has imported that."""
    exceptions = sys.modules.get("sklearn.exceptions")
    base = exceptions.NotFittedError if exceptions else AttributeError
    error: ModelError = type("NotFittedError", (ModelError, base), {})(
        f"this {name} is not fitted; call fit or load first"
    )
    return error


def warn_of_column_vector() -> None:
    """Emit scikit-learn's warning for labels of shape (rows, 1), if the program has imported it."""
    if exceptions := sys.modules.get("sklearn.exceptions"):
        message = "A column-vector y was passed when a 1d array was expected; pass y.ravel()"
        warnings.warn(message, exceptions.DataConversionWarning, stacklevel=2)
