"""Downloads that resume, and that are checked against the catalogue."""
