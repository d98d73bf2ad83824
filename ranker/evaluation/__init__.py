"""How well a model or a run ranks judged queries."""
