import json
import site
import subprocess
import sys
from importlib.resources import files

import jsonschema
import numpy as np
import pystac
import pytest
import torch
from fastapi.testclient import TestClient
from pystac.validation.local_validator import get_local_schema_cache
from referencing import Registry, Resource

import stream_cssl
from stream_cssl import UserError
from stream_cssl.learning.backbones import random_backbone
from stream_cssl.learning.encoder import Encoder
from stream_cssl.learning.readout import Readout, earlier_stages, pooled_stages
from stream_cssl.registry.card import Lineage
from stream_cssl.registry.files import Provenance
from stream_cssl.registry.versions import StagedVersion
from stream_cssl.serving.app import create_app
from tests.support.processes import cli, npy

ELSEWHERE = """
import importlib.util, pathlib, re, sys
sys.path += {packages}
assert importlib.util.find_spec("stream_cssl") is None
import numpy
for folder in map(pathlib.Path, sys.argv[1:]):
    found = dict(folder=folder, chips=numpy.load(folder / "chips.npy"))
    exec(re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], found)
    numpy.save(folder / "embeddings.npy", found["embeddings"])
"""


def publish(feed, backbone, bands, chip_size, input_size, readout=True):
    """A version in which no layer is an identity."""
    torch.manual_seed(0)
    statistics = {"mean": [0.1 + band / 50 for band in range(bands)], "std": [0.2] * bands}
    encoder = Encoder(random_backbone(backbone, bands, input_size), *statistics.values(), input_size)
    with torch.no_grad():
        for name, tensor in encoder.state_dict().items():
            if tensor.ndim == 1 and name != "mean":
                tensor += 0.2 * torch.rand_like(tensor)
        torch.nn.init.orthogonal_(encoder.alignment.weight)
        if readout:
            images = torch.randn(32, bands, input_size, input_size)
            stages = earlier_stages(encoder.backbone, images[:1])
            views = (pooled_stages(encoder.backbone, view, stages) for view in (images, images.flip(-1)))
            encoder.readout = Readout.fitted(stages, *views)
    lineage = Lineage(
        backbone=backbone,
        weights=None,
        input_size=input_size,
        bands=("red", "green", "blue", "nir", "swir16")[:bands],
        units=("reflectance",) * bands,
        normalisation=statistics,
        chip_size=chip_size,
        resolution=10,
    )
    feed.state.prepare()
    with feed.state.ledger() as ledger, ledger.transaction():
        staged = StagedVersion.write(feed.state, ledger, encoder, lineage, Provenance())
        staged.publish(feed.state, ledger)
    return staged.card


def validate(item):
    schemas = files("pystac.extensions") / "json-schema"
    known = get_local_schema_cache() | {
        schema["$id"].rstrip("#"): schema
        for extension in ("mlm", "raster", "file", "eo", "classification")
        for schema in (json.loads(file.read_text()) for file in (schemas / extension).iterdir())
    }
    registry = Registry().with_resources((uri, Resource.from_contents(schema)) for uri, schema in known.items())
    for uri in item["stac_extensions"]:
        jsonschema.Draft7Validator(known[uri], registry=registry).validate(item)
    core = pystac.Item.from_dict(item | {"stac_extensions": []})
    assert core.validate()


def test_exports_match_the_server_where_this_package_is_missing(feed, tmp_path):
    cases = [
        (("resnet18", 5, 32, 64), ("timm", "onnx")),
        (("test_resnet", 3, 48, 32, False), ("timm", "onnx")),
        (("test_vit", 1, 16, 32, False), ("timm",)),
    ]
    served = {}
    for design, formats in cases:
        card = publish(feed, *design)
        chips = np.random.default_rng(0).random((5, len(card.bands), card.chip_size, card.chip_size), np.float32) / 2
        with TestClient(create_app(feed.config)) as client:
            answer = client.post("/v1/embed", content=npy(chips)).json()["embeddings"]
        for kind in formats:
            folder = stream_cssl.export(feed.config_file, kind, tmp_path / f"{card.version}-{kind}").parent
            validate(json.loads((folder / "item.json").read_text()))
            assert not any(b"site-packages" in file.read_bytes() for file in folder.iterdir())
            np.save(folder / "chips.npy", chips)
            served[folder] = answer
    script = ELSEWHERE.format(packages=site.getsitepackages())
    subprocess.run([sys.executable, "-I", "-S", "-c", script, *served], check=True, cwd=tmp_path)
    for folder, answer in served.items():
        assert np.std(answer, axis=0).mean() > 2e-3
        np.testing.assert_allclose(np.load(folder / "embeddings.npy"), answer, atol=1e-4, rtol=0)
    assert json.loads((tmp_path / "v0000-timm/config.json").read_text())["bands"][3] == "nir"


@pytest.mark.parametrize("design", [("test_vit", 3, 16, 32), ("resnet10t", 3, 16, 32), ("resnet18", 3, 20, 40)])
def test_what_timm_cannot_express_is_refused(feed, tmp_path, design):
    publish(feed, *design)
    with pytest.raises(UserError, match="--format onnx"):
        stream_cssl.export(feed.config_file, "timm", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_only_an_export_is_replaced(feed, tmp_path):
    publish(feed, "test_resnet", 3, 16, 32, False)
    assert "checked" in cli("export", feed.config_file, "--format", "TIMM", "--out", tmp_path / "out").stdout
    stream_cssl.export(feed.config_file, "timm", tmp_path / "out", version="0")
    for kind, folder in (("onnx", tmp_path / "out"), ("timm", feed.state.encoders / "v0000")):
        with pytest.raises(UserError, match="so it stays"):
            stream_cssl.export(feed.config_file, kind, folder)
    with pytest.raises(UserError, match="use timm or onnx"):
        stream_cssl.export(feed.config_file, "torchscript", tmp_path / "other")
