"""What is known of images: tables of labels, groups and splits, joined to them by path."""
