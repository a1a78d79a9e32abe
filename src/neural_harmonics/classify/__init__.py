"""Judging features by how well simple classifiers do on them."""
