"""Built manifests go here, and git ignores them. This file only lets the catalogue ship inside the package."""
