"""Manifests that come from elsewhere or go there: import, download and publish."""
