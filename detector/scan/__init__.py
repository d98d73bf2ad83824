"""From an image to boxes: pyramid, window scores and non-maximum suppression."""

DEFAULT_MIN_HEIGHT = 48  # px; here, so that the commands' help need not import the scanner
