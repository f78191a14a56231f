"""The upstream data sets: where their files are, and one reader for each."""
