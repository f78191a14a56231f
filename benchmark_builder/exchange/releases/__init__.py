"""The authors' own releases of their benchmarks."""
