"""`cvb report`: results tables, plots and HTML pages."""
