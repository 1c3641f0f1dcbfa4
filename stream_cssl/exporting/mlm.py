"""A STAC item that describes an exported model, by the Machine Learning Model extension."""

from hashlib import sha256
from pathlib import Path
from typing import Any

from stream_cssl.registry.card import Card

_EXTENSIONS = [
    "https://stac-extensions.github.io/mlm/v1.4.0/schema.json",
    "https://stac-extensions.github.io/raster/v1.1.0/schema.json",
    "https://stac-extensions.github.io/file/v2.1.0/schema.json",
]
_TASKS = ["similarity-search"]
_SHA_256_MULTIHASH = "1220"


def item_for(card: Card, model_file: Path) -> dict[str, Any]:
    is_onnx, content = model_file.suffix == ".onnx", model_file.read_bytes()
    side, statistics = card.chip_size if is_onnx else card.input_size, card.normalisation
    scaling = [
        {"type": "z-score", "mean": m, "stddev": s} for m, s in zip(statistics.mean, statistics.std, strict=True)
    ]
    resolution = {"spatial_resolution": card.resolution} if card.resolution else {}
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": _EXTENSIONS,
        "id": f"{card.version}-{card.checksum[-8:]}-{'onnx' if is_onnx else 'timm'}",
        # A card does not record where its chips came from.
        "bbox": [-180, -90, 180, 90],
        "geometry": {"type": "Polygon", "coordinates": [[[-180, -90], [180, -90], [180, 90], [-180, 90], [-180, -90]]]},
        "properties": {
            "datetime": card.created.isoformat().replace("+00:00", "Z"),
            "description": f"Embeds chips of {card.chip_size} px in the space {card.space}.",
            "mlm:name": f"stream-cssl-{card.version}",
            "mlm:architecture": card.backbone,
            "mlm:tasks": _TASKS,
            "mlm:framework": "ONNX" if is_onnx else "PyTorch",
            "mlm:pretrained": card.weights is not None,
            "mlm:pretrained_source": card.weights,
            "mlm:input": [
                {
                    "name": "chips",
                    "bands": list(card.bands),
                    "input": _tensor([-1, len(card.bands), side, side], "batch", "bands", "height", "width"),
                    **({} if is_onnx else {"value_scaling": scaling, "resize_type": "interpolation-linear"}),
                }
            ],
            "mlm:output": [
                {
                    "name": "embeddings",
                    "tasks": _TASKS,
                    "result": _tensor([-1, card.embedding_size], "batch", "embedding"),
                }
            ],
        },
        "links": [],
        "assets": {
            "model": {
                "href": f"./{model_file.name}",
                "type": f"application/octet-stream; framework={'onnx' if is_onnx else 'pytorch'}",
                "roles": ["mlm:model", "mlm:weights"],
                "mlm:artifact_type": "torch.onnx.export" if is_onnx else "safetensors.torch.save",
                "file:size": len(content),
                "file:checksum": _SHA_256_MULTIHASH + sha256(content).hexdigest(),
                "raster:bands": [
                    {"name": band, "data_type": "float32", "unit": unit, **resolution}
                    for band, unit in zip(card.bands, card.units, strict=True)
                ],
            }
        },
    }


def _tensor(shape: list[int], *dimensions: str) -> dict[str, Any]:
    return {"shape": shape, "dim_order": list(dimensions), "data_type": "float32"}
