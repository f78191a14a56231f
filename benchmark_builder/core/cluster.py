"""Runs work on Ray. Ray schedules the work and retries it; cvb only says what each part needs."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from math import ceil
from typing import Any, NamedTuple, TypeVar
from unittest import mock

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError

T = TypeVar("T")
R = TypeVar("R")

_RETRIES = 3
_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # the second means loopback only
_PATCHES = {  # Ray's private names, hence the narrow range of versions in setup.cfg
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
    "ray._private.node.Node.start_api_server": lambda node, **_: setattr(node, "_webui_url", ""),
}
_UNUSED_GPU = re.compile(r"accelerator_type:(M\d(-(Pro|Max|Ultra))?|Intel-.*)")  # Apple's and Intel's: cvb needs CUDA


class Node(NamedTuple):
    cores: int
    gpus: int


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster at `address`. Without an address, a local Ray instance runs for as long as the work takes.

    The `workers` share the cluster's GPUs and cores evenly. The default is one worker per GPU, or one per node if there
    is no GPU.
    """

    workers: int | None = None
    address: str | None = None

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """Yield the `ray` module. A connection that the program already has is used, and left open."""
        if find_spec("ray") is None:
            raise CvbError("This needs the `ray` extra: pip install 'cvb[ray]'")
        import ray

        if ray.is_initialized():
            yield ray
            return
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        with nullcontext() if self.address else on_loopback():
            try:
                ray.init(self.address or "local", **quiet, include_dashboard=None if self.address else False)
            except (ConnectionError, ValueError) as error:
                raise CvbError(f"Cannot reach Ray at {self.address or 'this machine'}: {error}") from None
            try:
                yield ray
            finally:
                ray.shutdown()

    def map(self, start: Callable[[], Callable[[T], R]], items: Iterable[T]) -> Iterator[R]:
        """Yield one result per item, in the items' order, computed on the workers.

        Each worker calls `start` once, for example to load a model. `start` returns the function to apply to items.
        """
        with self.connect() as ray:
            nodes = self.nodes(ray)
            hosts = [node for node in nodes if node.gpus]
            if not hosts:
                hosts = [node for node in nodes if node.cores]
            default_count = sum(node.gpus or 1 for node in hosts)
            worker_count = self.workers or default_count or 1
            if not hosts:
                log.warning("The cluster has no node with CPU cores yet, and the work waits for one.")
            elif not hosts[0].gpus and self.address:
                log.info("The cluster has no GPU that cvb can use, so the workers use its CPUs.")
            cores, gpus = _share(hosts, worker_count)
            options = self.worker_options(cores, gpus)
            worker = ray.remote(**options, max_restarts=_RETRIES, max_task_retries=_RETRIES)(_Worker)
            pool = ray.util.ActorPool([worker.remote(start) for _ in range(worker_count)])
            try:
                yield from pool.map(lambda actor, item: actor.work.remote(item), items)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayActorError as error:
                raise CvbError(
                    f"A worker was lost again and again. Run the command again to resume.\n{error}"
                ) from None

    def is_local(self) -> bool:
        """Return whether `connect` would start Ray on this machine."""
        if self.address:
            return False
        is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        return not is_connected

    @staticmethod
    def nodes(ray: Any) -> list[Node]:
        """Return the nodes that are up, each with its cores and the GPUs that cvb can use."""
        nodes = []
        for node in ray.nodes():
            if not node["Alive"]:
                continue
            resources = node["Resources"]
            has_unusable_gpu = any(_UNUSED_GPU.fullmatch(name) for name in resources)
            cores = int(resources.get("CPU", 0))
            gpus = 0 if has_unusable_gpu else int(resources.get("GPU", 0))
            nodes.append(Node(cores, gpus))
        return nodes

    @staticmethod
    def worker_options(cores: int, gpus: float) -> dict[str, Any]:
        """Return Ray's options for a worker that reserves `cores` and `gpus`.

        Ray lets a worker that reserves no GPU see all the GPUs, so they are hidden here.
        """
        options: dict[str, Any] = {"num_cpus": cores, "num_gpus": gpus}
        if not gpus:
            options["runtime_env"] = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
        return options


@contextmanager
def on_loopback() -> Iterator[None]:
    """Make the Ray nodes that start in this block listen on loopback, and contact nothing else.

    Even with the dashboard and usage statistics off, Ray's API server asks the cloud providers' metadata addresses
    where it is. No option stops that, so the server is not started.
    """
    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, _LOCAL))
        try:
            for name, replacement in _PATCHES.items():
                patches.enter_context(mock.patch(name, replacement))
        except (AttributeError, ImportError):
            raise CvbError(
                f"Ray {version('ray')} has no {name}, by which cvb keeps it on this machine. Install the version that "
                "cvb knows, with pip install 'cvb[ray]'; or start Ray yourself, and pass --address."
            ) from None
        yield


def _share(hosts: Sequence[Node], workers: int) -> tuple[int, float]:
    """Return the number of cores and the part of a GPU for each worker.

    The share is the largest with which all workers fit on the `hosts`, since no worker can span two nodes.
    """
    if not hosts:
        return 1, 0
    gpus = sum(node.gpus for node in hosts)
    workers_per_gpu = ceil(workers / gpus) if gpus else 0
    gpu_share = 1 / workers_per_gpu if gpus else 0

    def workers_that_fit(node: Node, cores: int) -> int:
        if gpus:
            return min(node.cores // cores, node.gpus * workers_per_gpu)
        return node.cores // cores

    most_cores = max(node.cores for node in hosts)
    for cores in range(most_cores, 0, -1):
        if sum(workers_that_fit(node, cores) for node in hosts) >= workers:
            return cores, gpu_share
    return 0, gpu_share


class _Worker:
    def __init__(self, start: Callable[[], Callable[[Any], Any]]) -> None:
        self._start = cache(start)

    def work(self, item: Any) -> Any:
        # The worker starts here, so that an error in `start` is a task's error, which reaches the user as it is.
        function = self._start()
        return function(item)
