"""The commands `cvb features`, `train`, `eval`, `predict` and `sweep`."""

from collections.abc import Callable
from typing import Any

import click

import reference_models
from benchmark_builder.core.cluster import Cluster

_preset = click.option(
    "--preset",
    type=click.Choice(["paper", "small", "tiny", "mcitlib"]),
    default="paper",
    show_default=True,
    help="small is pretrained but fit for a CPU; tiny downloads nothing; mcitlib is for LLaVA-1.5-7B.",
)
_set = click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Changes one of the preset's settings.")
_sources = click.option("--sources", metavar="DIR", help="Where the images are.  [default: where the build found them]")
_skip = click.option("--skip-missing", is_flag=True, help="Go on without the images that are missing or unreadable.")
_model = click.option(
    "--model",
    metavar="MODEL",
    help="univqa, siglip, vlm, a vision-language model's name on the hub, or your own class.  [default: univqa]",
)
_manifest = click.option("--manifest", metavar="DIR", required=True)
_run_folder = click.option("--out", metavar="DIR", required=True, help="The run's folder. Running again resumes.")
_seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
_split = click.option("--split", type=click.Choice(["train", "val", "test"]), default="test", show_default=True)
_accept = click.option(
    "--accept-changed-code",
    is_flag=True,
    help="Go on though a class of your own was edited after the run began. The run records that, and reports show it.",
)
_address = click.option("--address", metavar="HOST:PORT", help="Of a Ray cluster.  [default: a local instance]")


def _server(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of a served model to a command."""
    options = [
        click.option(
            "--api",
            metavar="URL",
            help="A server with OpenAI's chat protocol, such as http://localhost:8000/v1. Its key is $CVB_API_KEY.",
        ),
        click.option("--parallel", type=int, metavar="N", help="Requests to it at one time.  [default: 8]"),
        click.option("--timeout", type=float, metavar="SECONDS", help="For each attempt at a request.  [default: 300]"),
        click.option("--retries", type=int, metavar="N", help="Of a request that may pass later.  [default: 8]"),
        click.option(
            "--skip-failed", type=int, metavar="N", help="Leave out up to so many questions whose requests still fail."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _settings(pairs: tuple[str, ...]) -> dict[str, str]:
    """Return the KEY=VALUE pairs of `--set` as a dictionary."""
    settings: dict[str, str] = {}
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.", param_hint="--set")
        key, _, value = pair.partition("=")
        settings[key.strip()] = value.strip()
    return settings


def _print_once(result: object) -> None:
    """Print the result. Of the processes that `accelerate launch` has started, only the first prints."""
    from reference_models.devices import processes

    if not processes.rank():
        click.echo(result)


@click.command()
@click.argument("manifest")
@_model
@_preset
@_set
@click.option("--from", "own", metavar="DIR", help="Your own region features and predicted graphs.")
@_sources
@_skip
@click.option("--workers", type=click.IntRange(1), help="Divide the images among this many Ray workers.")
@_address
def features(manifest: str, pairs: tuple[str, ...], workers: int | None, address: str | None, **options: Any) -> None:
    """Extract a model's features of a manifest's images. An interrupted run resumes."""
    options["cluster"] = Cluster(workers, address) if workers or address else None
    folder = reference_models.extract_features(manifest, settings=_settings(pairs), **options)
    click.echo(f"Wrote {folder}")


@click.command()
@click.argument("method")
@_manifest
@_run_folder
@_model
@_preset
@click.option(
    "--order", metavar="TASKS", help="Such as oarlks; or random, to draw one from the seed.  [default: the manifest's]"
)
@click.option(
    "--split",
    type=click.Choice(["val", "test"], case_sensitive=False),
    default="test",
    show_default=True,
    help="The questions that the run is scored on. Choose settings on val.",
)
@_seed
@click.option("--label", help="Its name in reports.  [default: the method, with any settings changed]")
@_set
@_sources
@_skip
@click.option(
    "--keep-duplicates",
    is_flag=True,
    help="Also train on test images and their near-duplicates, as the authors' protocols do. The label shows it.",
)
@click.option("--stage-zero", is_flag=True, help="Also test the model before training, for forward transfer.")
@click.option(
    "--log",
    type=click.Choice(["tensorboard", "wandb"], case_sensitive=False),
    multiple=True,
    help="Write curves for this dashboard. wandb is offline unless WANDB_MODE=online.",
)
@_accept
@click.option("--api", hidden=True)
def train(method: str, pairs: tuple[str, ...], api: str | None, **options: Any) -> None:
    """Train a model by a method, and score its predictions.

    For continual VQA, METHOD is finetune, ewc, mas, si, lwf, real-rnd, real-kmeans, agem, der++, question-replay or
    offline on any model; sgp, lamol-m or vqg-replay on univqa; ridge on siglip; or o-lora, reg-lora, moe-lora or
    routed-lora on vlm. For few-shot VQG it is meta-fsvqg, meta-fsvqg-noss, selfsup-fsvqg, iq, c3vqg, iqan, meta-iqan or
    nearest.

    A method or model of your own is named as file.py:Class or package.module:Class.
    """
    if api is not None:
        raise click.ClickException("A served model cannot be trained. `cvb eval MODEL --api URL` scores it as it is.")
    _print_once(reference_models.train(method, settings=_settings(pairs), **options))


@click.command("eval")
@click.argument("model")
@_manifest
@_run_folder
@_preset
@_split
@click.option("--limit", type=click.IntRange(1), help="Only so many questions, even among the tasks; or episodes.")
@click.option("--tasks", metavar="TASKS", help="Only these, as letters or names.  [default: all]")
@_seed
@click.option("--label", help="Its name in reports.  [default: the model, with any settings changed]")
@_set
@_sources
@_skip
@_accept
@_server
def evaluate(model: str, pairs: tuple[str, ...], **options: Any) -> None:
    """Run a model without training it, and score its predictions.

    MODEL is a vision-language model's name on the hub or its folder, vlm for the preset's, or a class of your own as
    file.py:Class or package.module:Class. On a few-shot manifest it writes questions, with the episode's support as
    examples in the prompt.

    With --api, MODEL is the name by which that server knows the model, such as llava:7b.
    """
    _print_once(reference_models.evaluate(model, settings=_settings(pairs), **options))


@click.command()
@click.argument("run")
@click.option("--manifest", metavar="DIR", help="[default: the run's]")
@click.option("--split", type=click.Choice(["train", "val", "test"]), help="[default: the run's]")
@click.option("--stage", type=click.IntRange(1), help="The checkpoint after this many stages.  [default: the last]")
@click.option("--shuffle-images", is_flag=True, help="A control: give each question another question's image.")
@click.option("--model", metavar="CLASS", help="The run's model of your own, as file.py:Class or module:Class.")
@click.option("--method", metavar="CLASS", help="Likewise, its method of your own, if that builds the model.")
@click.option("--allow-overlap", is_flag=True, help="Go on though another manifest may ask the training questions.")
@click.option("--out", metavar="FILE", help="[default: in the run's folder]")
@_set
@_sources
@_skip
@_accept
@_server
def predict(run: str, pairs: tuple[str, ...], **options: Any) -> None:
    """Run a checkpoint on another split or manifest; a few-shot one also with other adaptation settings."""
    path = reference_models.predict(run, settings=_settings(pairs), **options)
    _print_once(f"Wrote {path}")


@click.command()
@click.argument("file")
@click.option("--out", metavar="DIR", help="Where the runs and their table go.  [default: runs/NAME]")
@click.option(
    "--manifest",
    "manifests",
    metavar="DIR",
    multiple=True,
    help="In place of the file's manifests. It takes the grids of its benchmark, or else all. Repeat it for several.",
)
@click.option("--preset", type=click.Choice(["paper", "small", "tiny", "mcitlib"]), help="In place of the file's.")
@click.option(
    "--set",
    "pairs",
    metavar="KEY=VALUE",
    multiple=True,
    help="Changes a setting in every run that has it, or one of the file's keys, as in seed=[0,1,2].",
)
@click.option(
    "--select", is_flag=True, help="Run the grid on validation, and only each method's best settings on test."
)
@click.option("--dry-run", is_flag=True, help="List the runs, what they lack and their disk space. Train nothing.")
@_address
@_sources
@_skip
@_accept
def sweep(file: str, pairs: tuple[str, ...], dry_run: bool, address: str | None, **options: Any) -> None:
    """Run a grid of methods, models, orders, seeds and settings on Ray, and print each manifest's table.

    FILE is TOML, or the name of a shipped sweep: clove-table, clove-ablations, vqg-table or vqacl-siglip. Running
    again resumes.
    """
    if dry_run:
        click.echo(reference_models.describe_sweep(file, settings=_settings(pairs), **options))
    else:
        results = reference_models.sweep(file, settings=_settings(pairs), address=address, **options)
        click.echo(results.read_text(encoding="utf-8"))
