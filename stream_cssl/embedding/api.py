"""`embed`: scenes or the buffer in, a file out."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from stream_cssl.config.loading import load_config
from stream_cssl.config.schema import Config
from stream_cssl.embedding import outputs
from stream_cssl.embedding.embedder import Embedder
from stream_cssl.embedding.inputs import InputScene, is_word, list_scenes
from stream_cssl.embedding.options import EmbedOptions
from stream_cssl.embedding.parts import Parts, parts_beside, save_part
from stream_cssl.embedding.pieces import Cutting, Piece, embed_pieces, pieces_of
from stream_cssl.embedding.workers import Workers, workers_for
from stream_cssl.errors import UserError
from stream_cssl.registry.card import Card
from stream_cssl.registry.shelf import Shelf
from stream_cssl.state.directory import StateDirectory

logger = logging.getLogger(__name__)

FilePath = str | PathLike[str]
_PROBLEMS_NAMED = 5
_SCENES_PER_PART = 64


@dataclass
class Embedded:
    version: str
    space: str
    chips: int = 0
    files: list[Path] = field(default_factory=list)


def embed(
    config: FilePath,
    inputs: FilePath | Iterable[FilePath],
    out: FilePath,
    *,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> Embedded:
    """Embed rasters, folders, STAC files or URLs, "sources" or "buffer". The options are the command's.

    Scenes that cannot be read raise UserError at the end, once all the others have been written.
    """
    names = [fspath(inputs)] if isinstance(inputs, str | PathLike) else [fspath(each) for each in inputs]
    settings, chosen, target = load_config(config), EmbedOptions.parse(options), Path(out).expanduser().absolute()
    shelf = Shelf.of(StateDirectory(settings.state_dir))
    name = shelf.choose(chosen.version, chosen.space)
    outputs.is_raster(target)
    outputs.check_replaceable(target)
    with parts_beside(target) as parts:
        name = parts.version_for((names, chosen), {name, *shelf.accepted}, name)
        embedder = Embedder.of(shelf, name, settings.device)
        with workers_for(embedder, chosen.cluster) as workers:
            return _Run(settings, chosen, embedder.card, workers, parts).run(names, target, progress)


class _Run:
    def __init__(self, config: Config, options: EmbedOptions, card: Card, workers: Workers, parts: Parts) -> None:
        self._config, self._options, self._card, self._workers, self._parts = config, options, card, workers, parts
        self._cutting = Cutting.of(config, card, options)
        self._problems: dict[str, str] = {}

    def run(self, inputs: list[str], out: Path, progress: Callable[[int, int], None]) -> Embedded:
        card, from_buffer = self._card, any(is_word(given, "buffer") for given in inputs)
        scenes = [] if from_buffer else list_scenes(self._config, inputs, self._options)
        pieces = self._buffer(inputs) if from_buffer else self._survey(scenes)
        rasters = None
        if outputs.is_raster(out):
            sources = [scene.announced.item for scene in scenes] or list(dict.fromkeys(p.source for p in pieces))
            rasters = outputs.raster_paths(out, sources)
            for path in rasters.values():
                outputs.check_replaceable(path)
        saved = self._embed(list(self._grouped(pieces)), progress)

        result = Embedded(card.version, card.space, sum(pq.read_metadata(part).num_rows for part in saved))
        if rasters is not None:
            parts_of = defaultdict(list)
            for part, group in saved.items():
                for source in {piece.source for piece in group}:
                    parts_of[source].append(part)
            result.files = [p for s, p in rasters.items() if outputs.write_scene_raster(p, card, s, parts_of[s])]
        elif result.chips:
            outputs.write_table(out, card, list(saved), self._options.thumbnails, number=not from_buffer)
            result.files = [out]
        if self._problems:
            raise UserError(self._explain(result, out))
        self._parts.discard()
        if not result.chips:
            raise UserError("no chip is clear enough, so nothing was written; lower `min_clear`, or check any `bbox`")
        return result

    def _buffer(self, inputs: list[str]) -> Sequence[Piece]:
        from stream_cssl.embedding.buffered import check_reads_the_buffer, shard_pieces  # zarr is slow to import

        if len(inputs) > 1:
            raise UserError("`buffer` goes alone, since its chips keep their ids; embed the other inputs apart")
        if strays := self._options.model_fields_set - {"version", "space", "thumbnails", "cluster"}:
            raise UserError(f"`{min(strays)}` does not apply to the buffer, whose chips are cut already; leave it out")
        state = StateDirectory(self._config.state_dir)
        check_reads_the_buffer(self._card, state)
        return shard_pieces(state)

    def _survey(self, scenes: list[InputScene]) -> Sequence[Piece]:
        pieces: list[Piece] = []
        surveys = self._workers.map(pieces_of, ((scene, self._cutting) for scene in scenes))
        for scene, found in zip(scenes, surveys, strict=True):
            if isinstance(found, str):
                self._note({scene.announced.item: found})
            else:
                pieces += found
        return pieces

    def _grouped(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
        group, cells = list[Piece](), 0
        for piece in pieces:
            if group and (cells + piece.cells > self._cutting.cells_across**2 or len(group) == _SCENES_PER_PART):
                yield group
                group, cells = [], 0
            group.append(piece)
            cells += piece.cells
        if group:
            yield group

    def _embed(self, groups: list[list[Piece]], progress: Callable[[int, int], None]) -> dict[Path, list[Piece]]:
        workers, thumbnails = self._workers, self._options.thumbnails
        about = self._card.version, self._card.checksum, thumbnails
        files = [self._parts.file_for((about, [piece.key for piece in group])) for group in groups]
        cells = [sum(piece.cells for piece in group) for group in groups]
        due = [at for at, file in enumerate(files) if not file.exists()]
        done = sum(cells) - sum(cells[at] for at in due)
        if done:
            logger.info("resuming with %s, after %d chips", self._card.version, done)
        progress(done, total := sum(cells))
        jobs = (
            (workers.embedder, [piece.portable() if workers.is_remote else piece for piece in groups[at]], thumbnails)
            for at in due
        )
        for at, (table, problems) in zip(due, workers.map(embed_pieces, jobs, workers.pieces_ahead), strict=True):
            if problems:  # under another name, so that the next run tries them again
                files[at] = files[at].with_stem(f"{files[at].stem}-incomplete")
                self._note(problems)
            save_part(files[at], table)
            progress(done := done + cells[at], total)
        return dict(zip(files, groups, strict=True))

    def _note(self, problems: dict[str, str]) -> None:
        for source, problem in problems.items():
            if source not in self._problems:
                self._problems[source] = problem
                logger.warning("%s: %s", source, problem)

    def _explain(self, result: Embedded, out: Path) -> str:
        lines = [f"{source}: {problem}" for source, problem in self._problems.items()][:_PROBLEMS_NAMED]
        rest = f"{out} has the other {result.chips:,} chips, and a second run reuses them" if result.chips else ""
        first = f"{len(self._problems):,} scene(s) could not be read whole; {rest or 'nothing was written'}"
        hint = ["Here the options `scale`, `offset`, `nodata` and `bands` stand for a source's settings."]
        return "\n  ".join([first, *lines, *hint * any("source" in problem for problem in self._problems.values())])
