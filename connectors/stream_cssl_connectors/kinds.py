"""The kinds of source: ours, and those that other packages register."""

from pkgutil import resolve_name

from stream_cssl_connectors.source import SourceSettings

ENTRY_POINT_GROUP = "stream_cssl.sources"
_BUILT_IN = {
    "stac": "stream_cssl_connectors.stac.settings:StacSettings",
    "kafka": "stream_cssl_connectors.kafka.settings:KafkaSettings",
    "folder": "stream_cssl_connectors.folder.settings:FolderSettings",
}


def settings_class(kind: object) -> type[SourceSettings]:
    """Raises ValueError."""
    name = str(kind).strip().lower()
    targets = _BUILT_IN if name in _BUILT_IN else _BUILT_IN | _registered()
    if name not in targets:
        problem = "`type` is required" if kind is None else f"there is no `type` {kind!r}"
        raise ValueError(f"{problem}; use one of: {', '.join(targets)}")
    try:
        found = resolve_name(targets[name])
    except Exception as error:
        raise ValueError(f"the package behind `type: {name}` cannot be loaded ({error}); reinstall it") from None
    if not (isinstance(found, type) and issubclass(found, SourceSettings)):
        raise ValueError(f"the entry point behind `type: {name}` is not a subclass of SourceSettings")
    return found


def _registered() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow, and rarely needed

    return {entry.name.lower(): entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
