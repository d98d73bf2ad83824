"""Sources of pixels: image files, video files and cameras."""
