"""The `cvb` command. Each subcommand is a thin call into the public API."""

import errno
import gc
import io
import logging
import os
import sys
from importlib.metadata import entry_points
from typing import Any

import click

from benchmark_builder import CvbError, __version__
from benchmark_builder.cli import building, manifests, scoring, sharing


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


class _Commands(click.Group):
    """Other packages add commands through the entry point group `cvb.commands`, as the reference models do."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *entry_points(group="cvb.commands").names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        added = (entry.load() for entry in entry_points(group="cvb.commands", name=cmd_name))
        return self.commands.get(cmd_name) or next(added, None)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(200_000)  # with its default of 700, the collector would walk millions of records many times
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal's encoding lacks
        log, notices = logging.getLogger("benchmark_builder"), _StderrHandler()
        log.setLevel(logging.INFO)
        log.addHandler(notices)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (CvbError, OSError) as error:
            full = os.strerror(errno.ENOSPC) in str(error)
            remedy = "\nFree some space and run the command again. Finished work is kept." * full
            raise click.ClickException(f"{error}{remedy}") from None
        finally:
            log.removeHandler(notices)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="cvb")
def main() -> None:
    """Build, fetch and score continual and few-shot visual question benchmarks."""


for _module in (building, manifests, scoring, sharing):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
