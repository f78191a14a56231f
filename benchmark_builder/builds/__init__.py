"""The benchmarks that cvb builds: a recipe and a pipeline for each."""
