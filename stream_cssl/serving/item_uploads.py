"""A STAC item in a request's body. It is trusted no more than one from a remote feed."""

import json
import re
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException
from pydantic import ValidationError

from stream_cssl.config.explaining import explain
from stream_cssl.config.schema import Config
from stream_cssl.embedding.inputs import InputScene, source_named
from stream_cssl.serving.parameters import UploadParameters, unprocessable
from stream_cssl_connectors.given import GivenSettings, reading_rules
from stream_cssl_connectors.stac.client import kind_of
from stream_cssl_connectors.stac.listing import announce
from stream_cssl_connectors.stac.locations import base_of

_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_MAX_BYTES = 2**22


def is_item(body: bytes) -> bool:
    return bool(_JSON_OBJECT.match(body, endpos=1024))


def scene_of_item(body: bytes, parameters: UploadParameters, config: Config) -> InputScene:
    item = _parse(body)
    offering = [source for source in config.sources if item.get("collection") in getattr(source, "collections", ())]
    source = source_named(config, parameters.source) if parameters.source else (offering or config.sources)[0]
    given = parameters.model_dump(include={"scale", "offset", "nodata", "bbox"}) | {"file_bands": parameters.bands}
    given = {key: value for key, value in given.items() if value is not None}
    try:
        settings = GivenSettings.model_validate(given | {"trusted_urls": source.own_urls()})
    except ValidationError as error:
        raise unprocessable("; ".join(explain(error, given, GivenSettings))) from None
    settings = settings.model_copy(update={k: rule for k, rule in reading_rules(source).items() if k not in given})
    return InputScene(settings, announce(item, base_of(item, settings), settings))


def _parse(body: bytes) -> dict[str, Any]:
    if len(body) > _MAX_BYTES:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "an item may take 4 MiB; send one item at a time")
    try:
        item: dict[str, Any] = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"the body is corrupt JSON: {error}") from None
    if kind_of(item) != "item" or "id" not in item:
        raise unprocessable("the JSON is not one STAC item; send an item with its `id`, `properties` and `assets`")
    return item
