import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stream_cssl.allocator import keep_freed_memory
from stream_cssl.cli.arguments import AsJson, Cluster, ConfigFile, VersionName
from stream_cssl.cli.benchmark import replay_benchmark
from stream_cssl.cli.upkeep import backup, verify
from stream_cssl.cli.using import embed, export, search
from stream_cssl.error_messages import plain_message

app = typer.Typer(
    help="Keep an image encoder current on a satellite feed, without labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
quarantine = typer.Typer(help="See and retry the scenes that were set aside.", no_args_is_help=True)
versions = typer.Typer(help="Manage and compare the published encoders.", no_args_is_help=True)


class RoleName(StrEnum):
    INGEST = "ingest"
    LEARN = "learn"
    EMBED = "embed"
    SERVE = "serve"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"stream-cssl {version('stream-cssl')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("demo-output")) -> None:
    """Run the daemon offline on generated scenes."""
    from stream_cssl.cli.running import run_demo

    run_demo(out)


@app.command()
def init(path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("stream-cssl.yaml")) -> None:
    """Write a commented config."""
    from stream_cssl.config.template import write_template

    written = write_template(path)
    typer.echo(f"Wrote {written}. Set its source and area, then: stream-cssl check {written}")


@app.command()
def check(
    config: ConfigFile,
    scenes: Annotated[int, typer.Option(min=1, max=50, help="How many scenes of each source to try.")] = 3,
    out: Annotated[Path, typer.Option(help="The picture of chips to write.")] = Path("check.png"),
    as_json: AsJson = False,
) -> None:
    """Show how the sources would be read, and store nothing."""
    from stream_cssl.cli.feeds import check_config

    check_config(config, scenes, out, as_json)


@app.command()
def run(
    config: ConfigFile,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once the feeds are drained and every due task is done.")
    ] = False,
    role: Annotated[RoleName | None, typer.Option(case_sensitive=False, help="Start this role alone.")] = None,
) -> None:
    """Run the daemon: ingest, learn, embed and serve."""
    from stream_cssl.cli.running import run_daemon

    run_daemon(config, role, until_idle)


@app.command()
def ingest(config: ConfigFile, cluster: Cluster = None) -> None:
    """Drain the sources into the buffer, without training."""
    from stream_cssl.cli.running import run_daemon

    run_daemon(config, RoleName.INGEST, until_idle=True, cluster=cluster)


@app.command()
def serve(
    config: ConfigFile,
    copy: Annotated[
        Path | None, typer.Option("--versions", help="A folder with copies of `encoders` and versions.json.")
    ] = None,
) -> None:
    """Serve alone: from the state directory, or as a replica from a read-only copy."""
    from stream_cssl.cli.running import run_daemon, run_replica

    if copy:
        run_replica(config, copy.expanduser())
    else:
        run_daemon(config, RoleName.SERVE, until_idle=False)


@app.command()
def status(config: ConfigFile, as_json: AsJson = False) -> None:
    """Show scenes, chips, tasks and the serving version."""
    from stream_cssl.cli.reports import print_status

    print_status(config, as_json)


@app.command()
def close_task(config: ConfigFile) -> None:
    """Close the open task now, however few chips it has."""
    from stream_cssl.cli.reports import close_open_task

    close_open_task(config)


@app.command()
def publish(
    config: ConfigFile,
    items: Annotated[list[str], typer.Argument(help="STAC items, ItemCollections or catalogues, by path or URL.")],
    source: Annotated[str | None, typer.Option(help="Which Kafka source, if the config has several.")] = None,
) -> None:
    """Put STAC items on the config's Kafka topic."""
    from stream_cssl.cli.feeds import publish_items

    publish_items(config, items, source)


@quarantine.command("list")
def list_quarantine(config: ConfigFile, as_json: AsJson = False) -> None:
    """List the quarantined scenes, each with its reason."""
    from stream_cssl.cli.reports import print_quarantine

    print_quarantine(config, as_json)


@quarantine.command("retry")
def retry_quarantine(
    config: ConfigFile, item: Annotated[str | None, typer.Argument(help="One scene's name. The default is all.")] = None
) -> None:
    """Queue the quarantined scenes to be read again."""
    from stream_cssl.cli.reports import retry_quarantined

    retry_quarantined(config, item)


@versions.command("list")
def list_stored_versions(config: ConfigFile, as_json: AsJson = False) -> None:
    """List the versions, with the gate's verdicts and their spaces."""
    from stream_cssl.cli.versions import list_versions

    list_versions(config, as_json)


@versions.command()
def promote(config: ConfigFile, version: VersionName) -> None:
    """Serve this version, whatever the gate said."""
    from stream_cssl.cli.versions import serve_version

    serve_version(config, version)


@versions.command()
def rollback(
    config: ConfigFile, version: Annotated[str | None, typer.Argument(help="The default is the one before.")] = None
) -> None:
    """Serve an earlier version again."""
    from stream_cssl.cli.versions import serve_version

    serve_version(config, version)


@versions.command()
def pin(
    config: ConfigFile,
    version: VersionName,
    remove: Annotated[bool, typer.Option("--remove", help="Take the pin away.")] = False,
) -> None:
    """Keep this version from being pruned."""
    from stream_cssl.cli.versions import pin_version

    pin_version(config, version, not remove)


@versions.command("diff")
def diff(
    config: ConfigFile,
    first: Annotated[str, typer.Argument(metavar="A", help="A version, like v0001 or 1.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The version to compare it with.")],
    chips: Annotated[int, typer.Option(min=4, max=10_000, help="How many of the replay memory, at most.")] = 256,
    out: Annotated[Path, typer.Option(help="The plot to write.")] = Path("diff.png"),
    as_json: AsJson = False,
) -> None:
    """Show by layer where two versions differ."""
    from stream_cssl.cli.diff import diff_versions

    diff_versions(config, (first, second), chips, out, as_json)


for command in (embed, search, export, verify, backup, replay_benchmark):
    app.command()(command)
app.add_typer(versions, name="versions")
app.add_typer(quarantine, name="quarantine")


def main() -> None:
    # Learn and serve share the cores. OpenMP's default of spinning between operations starves both when they overlap.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    keep_freed_memory()
    try:
        app(prog_name="stream-cssl")
    except Exception as error:
        if (message := plain_message(error)) is None:
            raise
        typer.echo(f"error: {message}", err=True)
        sys.exit(1)
