"""Sweeps: a file of grids, the runs that it stands for, and their training on Ray."""
