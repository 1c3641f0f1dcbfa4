"""The commands that put a version to work."""

import json
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stream_cssl.cli.arguments import AsJson, Cluster, ConfigFile
from stream_cssl.errors import UserError

Version = Annotated[str | None, Option(help="Like v0003 or 3. The default is the serving version.")]
Source = Annotated[str | None, Option(help="Read as this source of the config does.")]
Bands = Annotated[str | None, Option(help="All of a file's bands in order, where it does not name them.")]
Scale = Annotated[float | None, Option(help="physical value = stored value * scale + offset")]
Nodata = Annotated[float | None, Option(help="For a file without a nodata tag.")]
Resolution = Annotated[float | None, Option(help="Metres. The default is the version's.")]
MinClear = Annotated[float | None, Option(help="The share of a chip that must be clear. The default is the config's.")]


def embed(
    config: ConfigFile,
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Rasters, folders, STAC files or URLs; or `sources`, or `buffer`."),
    ],
    out: Annotated[Path, Option(help="Like chips.parquet, scene.tif or 'maps/{scene}.tif'.")],
    version: Version = None,
    space: Annotated[str | None, Option(help="Use the newest accepted version of this space.")] = None,
    thumbnails: Annotated[bool, Option("--thumbnails", help="Add a picture of each chip, for contact sheets.")] = False,
    bbox: Annotated[str | None, Option(help="west,south,east,north in degrees.")] = None,
    collections: Annotated[str | None, Option(help="STAC collections, separated by commas.")] = None,
    since: Annotated[str | None, Option(help="The first day of STAC items.")] = None,
    until: Annotated[str | None, Option(help="Their last day.")] = None,
    max_cloud_cover: Annotated[float | None, Option(help="Percent, of a STAC item.")] = None,
    source: Source = None,
    bands: Bands = None,
    scale: Scale = None,
    offset: Scale = None,
    nodata: Nodata = None,
    resolution: Resolution = None,
    min_clear: MinClear = None,
    cluster: Cluster = None,
) -> None:
    """Embed scenes or the buffer, to GeoParquet or a raster."""
    arguments = dict(locals())
    from stream_cssl.cli.terminal import counting
    from stream_cssl.embedding import api

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with counting("chips") as progress:
            done = api.embed(**arguments, progress=progress)
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from here.", err=True)
        raise typer.Exit(130) from None
    where = out if len(done.files) > 1 else done.files[0]
    print(f"Wrote {done.chips:,} embeddings by {done.version}, in the space {done.space}, to {where}")


def search(
    config: ConfigFile,
    chip: Annotated[int | None, Option(help="Look for what is like this chip.")] = None,
    at: Annotated[str | None, Option(metavar="LON,LAT", help="Or like the newest chip there.")] = None,
    image: Annotated[str | None, Option(help="Or like this raster.")] = None,
    within: Annotated[
        list[Path] | None, Option("--in", help="A file from `embed`, or a folder. The default is the daemon's own.")
    ] = None,
    count: Annotated[int, Option("--count", "-k", help="How many places.")] = 10,
    out: Annotated[Path | None, Option(help="Also write a .geojson file, or a contact sheet as .png.")] = None,
    as_json: AsJson = False,
    source: Source = None,
    bands: Bands = None,
    scale: Scale = None,
    offset: Scale = None,
    nodata: Nodata = None,
    resolution: Resolution = None,
    min_clear: MinClear = None,
) -> None:
    """Find the places most like a chip, a coordinate or an image."""
    arguments = {name: value for name, value in locals().items() if name not in ("out", "as_json")}
    from stream_cssl.cli.reports import print_table
    from stream_cssl.cli.terminal import start_logging
    from stream_cssl.searching import api, results

    if out and out.suffix.lower() not in (".png", ".geojson", ".json"):
        raise UserError(f"--out {out}: name a file that ends in .geojson or .png")
    start_logging()
    matches = api.search(**arguments)
    if out:
        is_sheet, target = out.suffix.lower() == ".png", out.expanduser()
        content = results.as_sheet(matches) if is_sheet else json.dumps(results.as_geojson(matches)).encode()
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    if as_json:
        print(json.dumps(results.as_json(matches), indent=2))
    else:
        rows = [(f"{m.similarity:.3f}", str(m.chip), results.where(m), results.when(m), m.source) for m in matches]
        print_table(("Similarity", "Chip", "Lon,lat", "Date", "Source"), rows)


def export(
    config: ConfigFile,
    format: Annotated[str, Option(metavar="timm|onnx", help="What is to load it.")],
    out: Annotated[Path, Option(help="The folder to write to.")],
    version: Version = None,
) -> None:
    """Write a version as files that run without stream-cssl."""
    from stream_cssl.exporting import api

    model = api.export(config, format, out, version=version)
    print(f"Wrote {model}, and checked it against the version. README.md beside it shows how to run it.")
