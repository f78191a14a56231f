"""The generators of the two methods that replay with a language model: SGP and LAMOL-m."""
