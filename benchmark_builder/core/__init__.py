"""Plumbing that every part needs: errors, files, folders, limits, settings, progress, and other processes."""
