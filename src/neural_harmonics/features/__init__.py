"""The one path from images to features, and files of features."""
