"""Changes the catalogue of downloads for one test, whose files are not the real ones."""

from msgspec.structs import replace

from benchmark_builder.sources.catalogue import catalogue


def change_downloads(monkeypatch, dataset, name=None, **fields):
    """Set these fields of the data set's download called `name`, or of all its downloads."""
    entry = catalogue()[dataset]
    downloads = tuple(replace(item, **fields) if name in (None, item.name) else item for item in entry.downloads)
    monkeypatch.setitem(catalogue(), dataset, replace(entry, downloads=downloads))
