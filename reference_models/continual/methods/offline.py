"""Offline: all tasks at once. The upper bound, and no continual method."""

from reference_models.interfaces.method import Method


class Offline(Method):
    pools_tasks = True
