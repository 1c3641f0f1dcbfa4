"""The commands for trying a feed out."""

import json
from pathlib import Path

from pydantic import ValidationError

from stream_cssl.config.loading import load_config
from stream_cssl.errors import UserError
from stream_cssl_connectors.folder.settings import FolderSettings
from stream_cssl_connectors.kafka.settings import KafkaSettings
from stream_cssl_connectors.remote.settings import AccessSettings
from stream_cssl_connectors.stac.settings import StacSettings


def check_config(config_file: Path, scenes: int, sheet: Path, as_json: bool) -> None:
    from stream_cssl.checking import wording
    from stream_cssl.checking.survey import Surveyor

    if sheet.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg"):
        raise UserError(f"--out is the picture to write; name it like {sheet / 'check.png'}")
    config = load_config(config_file)
    if any(isinstance(s, FolderSettings) and sheet.resolve().is_relative_to(s.path) for s in config.sources):
        raise UserError(f"{sheet} lies in a watched folder, and would be taken for a scene; choose another with --out")
    surveys = Surveyor(config, scenes).run()
    tried = [(trial.item, trial.preview) for survey in surveys for trial in survey.trials if trial.preview]
    pictured = [(item, preview) for item, preview in tried if preview.kept_examples or preview.rejected_examples]
    if as_json:
        report = {"sources": list(map(wording.as_json, surveys)), "sheet": str(sheet) if pictured else None}
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(line for survey in surveys for line in wording.lines(survey, config)))
    if pictured:
        from stream_cssl.checking.sheet import draw

        draw(pictured, sheet)
        if not as_json:
            print(f"Kept and rejected chips are in {sheet}. Nothing was stored.")
    if problems := [f"source {s.name}: {problem}" for s in surveys if (problem := wording.problem_of(s))]:
        raise UserError("; ".join(problems))


def publish_items(config_file: Path, places: list[str], name: str | None) -> None:
    from stream_cssl_connectors.kafka.publishing import items_at, publish

    topics = [source for source in load_config(config_file).sources if isinstance(source, KafkaSettings)]
    chosen = [source for source in topics if name in (None, source.label)]
    if not topics:
        raise UserError(f"{config_file} has no source with `type: kafka`; add one with the broker and the topic")
    if len(chosen) != 1:
        raise UserError(f"choose a source with --source: {', '.join(source.label for source in topics)}")
    (target,) = chosen
    try:
        feeds = [StacSettings(type="stac", url=place) for place in places]
    except ValidationError as error:
        raise UserError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    access = {field: getattr(target, field) for field in AccessSettings.model_fields}
    # All are read first, so that a mistake in the last publishes nothing.
    items = [item for feed in feeds for item in items_at(feed.model_copy(update=access))]
    print(f"Published {publish(target, items):,} item(s) to {target.topic}.")
