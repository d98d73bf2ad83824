"""Which signals moved a score, in words that a site's owner understands."""

from typing import NamedTuple

from ..signals.table import SIGNALS
from .cascade import Scored, Scorer

_BLANK = "nothing in common"
_DESCRIPTIONS = {name: signal.description for name, signal in SIGNALS.items()} | {
    _BLANK: "the page and the query have nothing in common",
    "small encoder": "the small language model's reading of the passage",
    "large encoder": "the large language model's reading of the passage",
}


class Effect(NamedTuple):
    name: str
    value: float
    effect: float  # on the logit, against a pair with mean signals

    @property
    def description(self) -> str:
        return _DESCRIPTIONS.get(self.name, self.name)


def explain_logit(scorer: Scorer, scored: Scored, row: int) -> list[Effect]:
    """The effects under the classifier that gave the logit of `row`, strongest first."""
    if not (stage := str(scored.stages[row])):
        return [Effect(_BLANK, 1.0, float(scored.logits[row]))]
    classifier = scorer.model.classifiers[stage]
    values = scorer.select_columns(stage, scored.values[row])
    columns = classifier.signals, values.tolist(), classifier.compute_effects(values).tolist()
    effects = (Effect(*each) for each in zip(*columns, strict=True) if abs(each[2]) > 1e-9)
    return sorted(effects, key=lambda each: -abs(each.effect))
