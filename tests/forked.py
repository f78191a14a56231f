"""Commands in processes of their own, which a test can kill or starve. They fork from one that has done the imports."""

import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["benchmark_builder.builds.building", "reference_models.api", "torch._dynamo"])


def start(*arguments, largest_file=resource.RLIM_INFINITY):
    """Its standard error comes through `process.errors`."""
    errors, pipe = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_run, args=(arguments, Path.cwd(), dict(os.environ), largest_file, pipe))
    process.start()
    process.errors = errors
    return process


def finish(process):
    """The exit status, and standard error."""
    process.join()
    return process.exitcode, os.read(process.errors.fileno(), 1 << 16).decode() if process.errors.poll() else ""


def _run(arguments, folder, environment, largest_file, pipe):
    import torch

    from benchmark_builder.cli import main
    from reference_models.features import grid, store_writer
    from reference_models.training import loop

    os.chdir(folder)
    os.environ.update(environment)
    sys.stdout, sys.stderr = Path(os.devnull).open("w"), os.fdopen(pipe.fileno(), "w", 1)  # noqa: SIM115
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C
    torch.set_num_threads(1)
    loop._SAVE_EVERY = store_writer._SAVE_EVERY = 0
    grid._UPDATES = 40  # the tagger writes nothing while it trains, so a kill at that time would show little
    main(list(map(str, arguments)))
