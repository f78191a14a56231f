"""`cvb publish` writes a folder of manifests that a static host can serve."""
