"""Manifests that come from elsewhere or go there: imports, releases, downloads, exports and publishing."""
