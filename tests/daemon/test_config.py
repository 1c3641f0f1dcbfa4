import re
import subprocess
import sys
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from stream_cssl import UserError
from stream_cssl.config.loading import load_config
from stream_cssl.config.schema import Config
from stream_cssl_connectors.kinds import settings_class
from stream_cssl_connectors.remote.settings import S3Settings, SigningSettings
from tests.support.processes import cli

ROOT = Path(__file__).parents[2]
MINIMAL = "state_dir: state\nsources:\n  - type: stac\n    url: feed/catalog.json\n"
KAFKA = "state_dir: s\nsources:\n  - type: kafka\n    bootstrap_servers: a:1, b:1\n    topic: t\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "config.yaml")

    return load


def test_defaults_are_safe_and_paths_start_at_the_file(load, tmp_path):
    config = load(MINIMAL)
    assert (config.state_dir, config.sources[0].url) == (tmp_path / "state", str(tmp_path / "feed/catalog.json"))
    assert (config.serve.host, config.train.method, config.input_size) == ("127.0.0.1", "decoupled", 128)
    assert config.chips.max_per_scene >= 1000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(load, encoding):
    clean = MINIMAL + "chips: {bands: [red, b8a]}\ntrain: {learning_rate: 0.0001}\nencoder: {weights: none}\n"
    typed = MINIMAL.replace("stac", "STAC").replace("state_dir", "State_Dir") + (
        "Chips:\n  Bands: Red, B8A\ntrain: {learning_rate: 1e-4, method: Decoupled}\nencoder: {weights: None}\n"
        "serve:\n  # port: 1\ndevice: AUTO\n"
    )
    assert load(typed.replace("\n", "\r\n"), encoding) == load(clean)


@pytest.mark.parametrize("date", ["2026-01-02", "'2026-1-2'", "2026/01/02", "20260102", "2026-01-02 01:00:00+01:00"])
def test_date_spellings(load, date):
    assert load(f"{MINIMAL}    since: {date}").sources[0].since == datetime(2026, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize("age", ["7d", "7 Days", "1w", "168h"])
def test_duration_spellings(load, age):
    assert load(f"{MINIMAL}schedule: {{max_age: {age}}}").schedule.max_age == timedelta(days=7)


def test_one_task_bound_moves_the_others_default(load):
    assert load(MINIMAL + "schedule: {max_chips: 500}").schedule.min_chips == 500
    assert load(MINIMAL + "schedule: {min_chips: 50000}").schedule.max_chips == 50000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "shedule: {}", "shedule: unknown key; did you mean `schedule`"),
        (MINIMAL + "train: {epoch: 3}", r"train\.epoch: unknown key; did you mean `epochs`"),
        (MINIMAL + "batch_size: 3", r"`train\.batch_size`"),
        (MINIMAL + "    colections: [a]", r"sources\[0\]\.colections.*`collections`"),
        (MINIMAL + "train: {epochs: 0}", r"train\.epochs: should be greater than or equal to 1, not 0"),
        (MINIMAL + "train: {method: simclr}", "`method` to one of: .*decoupled"),
        (MINIMAL + "chips: {min_clear: 90}", r"chips\.min_clear: should be less than or equal to 1"),
        (MINIMAL + "chips: 64", "chips: should hold `key: value`"),
        (MINIMAL + "chips: {bands: [red, Red]}", "listed twice"),
        (MINIMAL + "schedule: {max_age: 7}", r"schedule\.max_age.*7d"),
        (MINIMAL + "schedule: {max_age: 1M}", r"schedule\.max_age.*minutes or months"),
        (MINIMAL + "schedule: {min_chips: 9, max_chips: 5}", "`min_chips` is above"),
        (MINIMAL + "buffer: {max_size: lots}", "50GB"),
        (MINIMAL + "encoder: {backbone: resnet50, weights: resnet18.a1_in1k}", "not for the backbone"),
        (MINIMAL + "    since: 01/02/2026", r"since.*year-first"),
        (MINIMAL + "    since: 2026-02-30", "since"),
        (MINIMAL + "    bbox: [1, 2, 3]", "west, south, east, north"),
        (MINIMAL + "state_dir: again", "line 5.*duplicate key"),
        (MINIMAL + "chips:\n\tsize: 3", "line 6.*tabs"),
        (
            "state_dir: s\nsources: [{type: ftp, host: a}]",
            r"valid:\n  sources\[0\]: there is no `type` 'ftp'; use one of: stac, kafka, folder$",
        ),
        (MINIMAL + "    s3: {endpiont: a}", r"s3\.endpiont.*`endpoint`"),
        (MINIMAL + "    assets: {red: {bnad: 1}}", r"red\.bnad.*`band`"),
        (MINIMAL + "    area: gone.geojson", "area: there is no file"),
        ("state_dir: s\nsources: [{url: a}]", "`type` is required"),
        ("state_dir: s\nsources: [{type: folder}]", "`path: incoming`"),
        (KAFKA + "    tpoic: a", "`topic`"),
        (KAFKA + "    options: {enable.auto.commit: true}", "no message is lost"),
        (KAFKA + "    options: {sesion_timeout_ms: 1}", "no option `sesion_timeout_ms`"),
        (KAFKA + "    ssl_cafile: ca.pem", "security_protocol: SSL"),
        (KAFKA + "    security_protocol: sasl_ssl\n    sasl_mechanism: plain", "needs `sasl_plain_username`"),
        ("state_dir: s", "sources: is required"),
        ("", "should hold settings"),
    ],
)
def test_errors_name_the_key_and_the_fix(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize(
    "line", ["sasl_plain_password: hunter2", "tokens: hunter2", "tokens: {a.org: hunter2}", "s3: {secret_key: hunter2}"]
)
def test_a_secret_in_the_config_is_refused_and_not_repeated(load, line):
    with pytest.raises(UserError, match=r"env: VARIABLE|key: value") as refused:
        load(f"{KAFKA}    {line}")
    assert "hunter2" not in str(refused.value)


def test_init_writes_the_defaults_and_overwrites_nothing(tmp_path, load):
    cli("init", cwd=tmp_path)
    written = (tmp_path / "stream-cssl.yaml").read_text()
    plain, spelt_out = load(written), load(re.sub(r"(?m)^( *)# (\w+: )", r"\1\2", written))
    assert spelt_out.encoder.backbone == plain.encoder.architecture
    assert spelt_out.model_dump(exclude={"encoder"}) == plain.model_dump(exclude={"encoder"})
    assert "already exists" in cli("init", cwd=tmp_path, expect=1).stderr


def test_shipped_configs_are_valid():
    configs = {path.stem: load_config(path) for path in (ROOT / "configs").glob("*.yaml")}
    assert len(configs) >= 9
    assert all(config.sources[0].name == config.state_dir.name == name for name, config in configs.items())


def test_every_setting_is_documented(load):
    manual, config = (ROOT / "docs" / "configuration.md").read_text(), load(MINIMAL)
    keys = [f"train.{field.name}" for field in fields(config.train)]
    keys += [key for kind in ("stac", "kafka", "folder") for key in settings_class(kind).model_fields]
    keys += [f"s3.{key}" for key in S3Settings.model_fields] + [
        f"signing.{key}" for key in SigningSettings.model_fields
    ]
    for name in Config.model_fields.keys() - {"train"}:
        section = getattr(type(getattr(config, name)), "model_fields", None)
        keys += [f"{name}.{key}" for key in section] if section else [name]
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("stream_cssl.cli.main", {"torch", "numpy", "rasterio", "zarr"}),
        ("stream_cssl.cli.reports", {"torch", "numpy", "rasterio", "zarr"}),
        ("stream_cssl.daemon.ingest", {"torch"}),
        ("stream_cssl.learning.update", {"rasterio", "zarr", "stream_cssl_connectors"}),
    ],
)
def test_imports_stay_light(module, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())
