"""The detector behind DeepStack's detection API. Needs the `serve` extra."""
