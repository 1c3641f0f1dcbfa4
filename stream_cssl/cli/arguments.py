"""What several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config file.")]
VersionName = Annotated[str, typer.Argument(metavar="VERSION", help="Like v0003 or 3.")]
Cluster = Annotated[str | None, typer.Option(help="The address of a Dask scheduler, like tcp://HOST:8786.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
