"""`replay-benchmark`."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

DataSet = StrEnum("DataSet", ["resisc45", "eurosat", "folder", "voc"])
PresetName = StrEnum("PresetName", ["paper", "cpu", "smoke"])
RecipeName = StrEnum("RecipeName", ["paper", "default"])

_SUMMARY_COLUMNS = {
    "scenes": {"accuracy": "kNN", "linear_probe": "Linear probe"},
    "voc": {"old": "Old mIoU", "new": "New mIoU", "all": "All", "old_as_background": "Old as bg"},
}


def replay_benchmark(
    dataset: Annotated[
        DataSet,
        typer.Argument(
            case_sensitive=False,
            help="`folder` is any folder of class folders. `voc` is Pascal VOC, or any images with masks.",
        ),
    ],
    data: Annotated[Path, typer.Option(metavar="DIR", help="The data set's folder, or one above it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go, and where a run resumes from.")],
    preset: Annotated[PresetName, typer.Option(case_sensitive=False, help="The budget.")] = PresetName.cpu,
    recipe: Annotated[
        RecipeName | None, typer.Option(case_sensitive=False, help="How to train. The preset chooses by default.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="A timm name, a file, or none. For voc, also a version's folder.")
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(
            help="Some of finetune,cbt,cassle,decoupled,joint; frozen always runs. "
            "For voc: finetune,ewc,mas,lwf,replay,mib,offline."
        ),
    ] = None,
    studies: Annotated[
        str | None,
        typer.Option(
            help="sweep,controls,boundaries, all or none. "
            "For voc: settings,losses,retraining,classification,architectures,layers. All, unless --methods is given."
        ),
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=100, help="How many. 3, or 1 for smoke.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, like train.epochs=5. Repeat it."),
    ] = None,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="For decoded images. OUT/cache by default.")] = None,
) -> None:
    """Compare continual-learning methods offline."""
    from stream_cssl.replay.request import Request

    # Each study has the same modules. Its benchmark comes last, so that a mistake shows before torch has loaded.
    study = "voc" if dataset == "voc" else "scenes"
    presets, plan = (import_module(f"stream_cssl.replay.{study}.{name}") for name in ("presets", "plan"))
    budget, out = presets.PRESETS[preset], out.expanduser()
    recipe_name = recipe.value if recipe else budget.recipe
    settings = presets.resolve_settings(preset, recipe_name, [f"weights={weights}"] * bool(weights) + (overrides or []))
    folders = data.expanduser(), out, (cache or out / "cache").expanduser()
    chosen_methods, chosen_studies = plan.choose_work(methods, studies)
    request = Request(
        dataset.value,
        *folders,
        preset.value,
        recipe_name,
        settings,
        chosen_methods,
        chosen_studies,
        seeds or budget.seeds,
    )
    try:
        results = import_module(f"stream_cssl.replay.{study}.benchmark").Benchmark(request).run()
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes.", err=True)
        raise typer.Exit(130) from None
    _print_summary(results, _SUMMARY_COLUMNS[study])
    print(f"The report is {out / 'report.html'}")


def _print_summary(results: dict[str, Any], columns: dict[str, str]) -> None:
    def figure(values: dict[str, Any], key: str) -> str:
        if values[key] is None:
            return "-"
        return f"{values[key]:.1f}" + (f" +- {values[f'{key}_std']:.1f}" if len(results["seeds"]) > 1 else "")

    print(f"{'Method':<14}{''.join(f'{title:>14}' for title in columns.values())}{'Training':>12}")
    for name, summary in (results["methods"] | results.get("controls", {})).items():
        figures = "".join(f"{figure(summary | summary.get('miou', {}), key):>14}" for key in columns)
        print(f"{name:<14}{figures}{summary['train_seconds']:>10,.0f} s")
    if best := results.get("frozen_best"):
        print(f"frozen at its best size, {' or '.join(map(str, best['input_sizes']))} px: {figure(best, 'accuracy')}")
    if found := results.get("boundaries"):
        print(
            "boundaries: {found} of {shifts} shifts found within three scenes, "
            "{false_alarms} false alarm(s) in {unchanged_scenes:,} unchanged scenes".format_map(found)
        )
