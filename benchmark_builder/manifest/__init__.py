"""The manifest: a folder of Parquet tables that every other stage reads or writes."""
