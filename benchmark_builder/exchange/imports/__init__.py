"""`cvb import`: turns a user's table, or a release on disk, into a manifest."""
