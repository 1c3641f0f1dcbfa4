"""`replay-benchmark`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

DataSet = StrEnum("DataSet", ["resisc45", "eurosat", "folder"])
PresetName = StrEnum("PresetName", ["paper", "cpu", "smoke"])
RecipeName = StrEnum("RecipeName", ["paper", "default"])


def replay_benchmark(
    dataset: Annotated[DataSet, typer.Argument(case_sensitive=False, help="`folder` is any folder of class folders.")],
    data: Annotated[Path, typer.Option(metavar="DIR", help="The data set's folder, or one above it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go, and where a run resumes from.")],
    preset: Annotated[PresetName, typer.Option(case_sensitive=False, help="The budget.")] = PresetName.cpu,
    recipe: Annotated[
        RecipeName | None, typer.Option(case_sensitive=False, help="How to train. The preset chooses by default.")
    ] = None,
    weights: Annotated[str | None, typer.Option(help="A timm name, a file, or none.")] = None,
    methods: Annotated[
        str | None, typer.Option(help="Some of finetune,cbt,cassle,decoupled,joint. frozen always runs.")
    ] = None,
    studies: Annotated[
        str | None, typer.Option(help="sweep, controls, all or none. All, unless --methods is given.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=100, help="How many. 3, or 1 for smoke.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, like train.epochs=5. Repeat it."),
    ] = None,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="For decoded images. OUT/cache by default.")] = None,
) -> None:
    """Compare continual-learning methods offline."""
    from stream_cssl.replay.presets import PRESETS, resolve_settings
    from stream_cssl.replay.request import Request, choose_work

    recipe_name, out = recipe.value if recipe else PRESETS[preset].recipe, out.expanduser()
    settings = resolve_settings(preset, recipe_name, [f"weights={weights}"] * bool(weights) + (overrides or []))
    folders = data.expanduser(), out, (cache or out / "cache").expanduser()
    work = choose_work(methods, studies)
    request = Request(
        dataset.value, *folders, preset.value, recipe_name, settings, *work, seeds or PRESETS[preset].seeds
    )

    from stream_cssl.replay.benchmark import Benchmark

    try:
        results = Benchmark(request).run()
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes.", err=True)
        raise typer.Exit(130) from None
    _print_summary(results)
    print(f"The report is {out / 'report.html'}")


def _print_summary(results: dict[str, Any]) -> None:
    def figure(summary: dict[str, Any], key: str) -> str:
        return f"{summary[key]:.1f}" + (f" +- {summary[f'{key}_std']:.1f}" if len(results["seeds"]) > 1 else "")

    print(f"{'Method':<14}{'kNN':>14}{'Linear probe':>14}{'Training':>12}")
    for name, summary in (results["methods"] | results["controls"]).items():
        seconds = f"{summary['train_seconds']:,.0f} s"
        print(f"{name:<14}{figure(summary, 'accuracy'):>14}{figure(summary, 'linear_probe'):>14}{seconds:>12}")
