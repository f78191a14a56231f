"""Offline: trains on all tasks at once. It gives the upper bound, and is not a continual method."""

from reference_models.interfaces.method import Method


class Offline(Method):
    pools_tasks = True
