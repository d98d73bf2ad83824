"""Results as tables, label files, images and video."""
