"""From what a user names to scenes, each with the settings to read it by."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from stream_cssl.config.explaining import explain
from stream_cssl.config.schema import Config
from stream_cssl.embedding.options import EmbedOptions
from stream_cssl.errors import UserError
from stream_cssl.listing import files_in
from stream_cssl_connectors.errors import printable
from stream_cssl_connectors.folder.settings import FolderSettings
from stream_cssl_connectors.folder.source import announce_at_once
from stream_cssl_connectors.given import GivenSettings, announce_link, reading_rules
from stream_cssl_connectors.remote.hrefs import absolute_href, is_remote, without_query
from stream_cssl_connectors.scene import RASTER_SUFFIXES
from stream_cssl_connectors.source import Announcement, Listener, SourceSettings
from stream_cssl_connectors.stac.settings import StacSettings

Kind = TypeVar("Kind", bound=SourceSettings)

MAX_SCENES = 200_000
_STAC_SUFFIXES = (".json", ".geojson")
_STAC_FILTERS = ("collections", "since", "until", "max_cloud_cover")
_LARGEST_LOOSE_ITEM = 2**22


@dataclass(frozen=True)
class InputScene:
    settings: SourceSettings
    announced: Announcement


def is_word(given: str, word: str) -> bool:
    return given.strip().lower() == word and not Path(given).exists()


def list_scenes(config: Config, inputs: Sequence[str], options: EmbedOptions) -> list[InputScene]:
    """In the order given, and none twice."""
    listed = list(islice(_Lister(config, options).scenes(inputs), MAX_SCENES + 1))
    if len(listed) > MAX_SCENES:
        raise UserError(f"the inputs hold more than {MAX_SCENES:,} scenes; narrow them with `bbox`, `since` or `until`")
    if not listed:
        raise UserError("the inputs list no scene; check them, and any `bbox`, `collections`, `since` or `until`")
    return list({scene.announced.key: scene for scene in listed}.values())


def source_named(config: Config, name: str) -> SourceSettings:
    for source in config.sources:
        if source.label.lower() == name.strip().lower():
            return source
    raise UserError(f"there is no source {name!r}; name one of {', '.join(s.label for s in config.sources)}")


class _Lister:
    def __init__(self, config: Config, options: EmbedOptions) -> None:
        self._config, self._options = config, options
        self._chosen = options.source and source_named(config, options.source)

    def scenes(self, inputs: Sequence[str]) -> Iterator[InputScene]:
        # Files of one folder are listed together, since several may be the bands of one scene.
        loose: dict[Path, list[Path]] = defaultdict(list)
        for given in inputs:
            path = Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100 - a link keeps its own name
            if is_word(given, "sources"):
                yield from self._configured()
            elif "://" in given:
                yield from self._remote(given.strip())
            elif not (given and path.exists()):
                raise UserError(f"there is no {given!r}; give rasters, folders, STAC files or URLs, buffer or sources")
            elif documents := _stac_documents(path):
                for document in documents:
                    yield from self._stac(self._settings(StacSettings, document, type="stac", url=str(document)))
            elif path.is_dir() or path.suffix.lower() in RASTER_SUFFIXES:
                loose[path if path.is_dir() else path.parent].append(path)
            else:
                raise UserError(
                    f"{given} is neither a STAC file nor a raster; those end in {', '.join(RASTER_SUFFIXES)}"
                )
        for folder, paths in loose.items():
            yield from self._files(folder, paths)

    def _configured(self) -> Iterator[InputScene]:
        for source in [self._chosen] if self._chosen else self._config.sources:
            if isinstance(source, StacSettings):
                yield from self._stac(self._overridden(StacSettings, dict(source)))
            elif isinstance(source, FolderSettings):
                yield from self._files(source.path, [source.path], bbox=source.bbox, area=source.area)
            else:
                raise UserError(f"the source {source.label} cannot be listed again; embed `buffer`, or pick a `source`")

    def _remote(self, url: str) -> Iterator[InputScene]:
        if is_remote(url) and without_query(url).lower().endswith(RASTER_SUFFIXES):
            try:
                href = absolute_href(url, "")
            except ValueError as error:
                raise UserError(printable(str(error))) from None
            yield InputScene(self._settings(GivenSettings, href, trusted_urls=(href,)), announce_link(href))
        else:
            yield from self._stac(self._settings(StacSettings, url, type="stac", url=url))

    def _stac(self, settings: StacSettings) -> Iterator[InputScene]:
        with closing(settings.open(Listener())) as source:
            yield from (InputScene(settings, announced) for announced in source.poll())

    def _files(self, folder: Path, paths: list[Path], **area: Any) -> Iterator[InputScene]:
        # The folder's own name is part of a scene's, since it may be all that tells the sensor.
        root, source = folder.parent, self._source_of(folder)
        settings = self._settings(FolderSettings, folder, type="folder", path=root, **area)
        entries = [str(path.relative_to(root)) for path in paths]
        found = list(announce_at_once(root, entries, getattr(source, "group_bands", True)))
        if not found:
            raise UserError(f"{folder} holds no raster; those end in {', '.join(RASTER_SUFFIXES)}")
        for announced in found:
            path = root / announced.item
            name = str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)
            yield InputScene(
                settings, replace(announced, key=f"{printable(str(root))}/{announced.key}", item=printable(name))
            )

    def _source_of(self, place: Path | str) -> SourceSettings | None:
        """The one that was named, or the one whose feed holds this place."""
        text = f"{place.resolve() if isinstance(place, Path) else without_query(place)}/"
        for source in [] if self._chosen else self._config.sources:
            home = without_query(str(getattr(source, "path", None) or getattr(source, "url", "")))
            home = home.rpartition("/")[0] if home.lower().endswith(_STAC_SUFFIXES) else home.rstrip("/")
            if home and text.startswith(f"{home}/"):
                return source
        return self._chosen or None

    def _settings(self, kind: type[Kind], place: Path | str, **fields: Any) -> Kind:
        source = self._source_of(place)
        return self._overridden(kind, (reading_rules(source) if source else {}) | fields)

    def _overridden(self, kind: type[Kind], fields: dict[str, Any]) -> Kind:
        options = self._options
        given = {key: getattr(options, key) for key in ("scale", "offset", "nodata", "bbox", *_STAC_FILTERS)}
        given = {key: value for key, value in (given | {"file_bands": options.bands}).items() if value is not None}
        if strays := given.keys() - kind.model_fields.keys():
            raise UserError(f"`{min(strays)}` chooses among STAC items, and an input is a raster; leave it out")
        own = {key: fields.pop(key) for key in ("type", "url", "path") if key in fields}
        try:
            # What came from the config is valid already, and not all of it could be read a second time.
            checked = kind.model_validate(own | given)
        except ValidationError as error:
            raise UserError("; ".join(explain(error, given, kind))) from None
        kept = fields.keys() - given.keys() - ({"area"} if options.bbox else set())
        return checked.model_copy(update={key: fields[key] for key in kept})


def _stac_documents(path: Path) -> list[Path]:
    """A folder with a catalogue or with items is read through them, since they know its scaling best."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in _STAC_SUFFIXES else []
    files = sorted(files_in(path, _STAC_SUFFIXES))
    roots = [file for file in files if file.name.lower() in ("catalog.json", "collection.json")]
    return roots[:1] or list(filter(_is_item, files))


def _is_item(file: Path) -> bool:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return file.stat().st_size < _LARGEST_LOOSE_ITEM and {"assets", "properties"} <= set(
            json.loads(file.read_bytes())
        )
    return False
