"""One reader for each upstream data set."""
