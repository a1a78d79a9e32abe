"""From a data set and an encoder to an adapted encoder or a classifier, and from those to a run."""
