"""https, S3, tokens, signing, and file servers that misbehave."""

import json
import shutil
import threading
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import rasterio.shutil

from stream_cssl import UserError
from stream_cssl.buffer.shards import ShardReader
from stream_cssl.daemon.reading import ReadJob, read_scene
from stream_cssl_connectors import faults
from stream_cssl_connectors.errors import UnreachableSceneError, UnusableSceneError
from stream_cssl_connectors.remote.signing import forget_tokens
from stream_cssl_connectors.source import Listener
from tests.support.faults import RESET, faulty_server
from tests.support.feeds import JPEG_2000, digital_numbers, tiles, write_raster
from tests.support.processes import cli
from tests.support.servers import S3_KEYS, minio, nginx, self_signed

EXPECTED = tiles(digital_numbers(1) * 1e-4 - 0.1, 16)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(faults, "_PAUSES_BETWEEN_ATTEMPTS", (0, 0))
    forget_tokens()


def read(feed, resolution=None, **source):
    """The first scene, in this process."""
    feed.configure(source=source)
    config = feed.config
    announced = next(config.sources[0].open(Listener()).poll())
    return read_scene(
        ReadJob(config.sources[0], announced.payload, config.chips, resolution, 10_000, feed.folder / "staged")
    )


def point(feed, **bases):
    for band, base in bases.items():
        feed.items[1]["assets"][band]["href"] = f"{base}/1/{band}.tif"
    feed.publish()


def all_at(feed, base):
    point(feed, red=base, green=base, blue=base)


def test_https_is_verified(feed, tmp_path, monkeypatch):
    feed.add()
    certificate = self_signed(tmp_path / "server.pem")
    with nginx(feed.catalogue.parent, tmp_path / "nginx", certificate) as url:
        all_at(feed, url)
        with pytest.raises(UnreachableSceneError, match="SSL"):
            read(feed)
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GDAL_CURL_CA_BUNDLE"):
            monkeypatch.setenv(name, str(certificate))
        feed.configure(source={"url": f"{url}/catalog.json"})
        feed.ingest()
    np.testing.assert_allclose(feed.buffer[:], EXPECTED, atol=1e-6)


def test_opening_a_file_lists_no_folder(feed):
    feed.add()
    seen = []
    with faulty_server(feed.catalogue.parent, seen.append) as url:
        all_at(feed, url)
        assert read(feed).chips == 64
    assert set(seen) == {f"/1/{band}.tif" for band in ("red", "green", "blue")}
    assert len(seen) <= 3 * 4


@pytest.mark.parametrize("status", [403, 404, 429, 503])
def test_a_failed_open_is_not_remembered(feed, status):
    feed.add()
    outage = [status]
    with faulty_server(feed.catalogue.parent, lambda _: outage[0]) as url:
        all_at(feed, url)
        with pytest.raises(UnusableSceneError if status < 429 else UnreachableSceneError, match=str(status)):
            read(feed)
        outage[0] = None
        assert read(feed).chips == 64


def cut_off(connection):
    connection.write(b"HTTP/1.0 206 Partial Content\r\nContent-Length: 99999\r\n\r\nfew bytes")


@pytest.mark.parametrize("fault", [503, RESET, cut_off])
@pytest.mark.parametrize(("driver", "resolution"), [("COG", 10), ("GTiff", 13), ("JP2OpenJPEG", 10)])
def test_a_fault_in_the_middle_of_a_file_is_passing_and_gives_no_chip(feed, fault, driver, resolution):
    options = JPEG_2000 if driver[0] == "J" else {}
    feed.add(values=digital_numbers(1, 512), driver=driver, **options)

    def interfere(request):
        return (
            fault
            if int(request.headers.get("Range", "=0-").partition("=")[2].partition("-")[2] or 0) > 30_000
            else None
        )

    with faulty_server(feed.catalogue.parent, interfere) as url, pytest.raises(UnreachableSceneError):
        all_at(feed, url)
        read(feed, resolution)


def test_a_flaky_server_never_gets_a_scene_quarantined_or_misread(feed):
    values = digital_numbers(1, 512)
    feed.add(values=values, driver="COG", blocksize=128)
    expected = {resolution: ShardReader(read(feed, resolution).shards[0][0]).pixels() for resolution in (10, 20)}
    random, faults_met = np.random.default_rng(0), [503, RESET, cut_off]
    with faulty_server(
        feed.catalogue.parent, lambda _: faults_met[random.integers(3)] if random.random() < 0.15 else None
    ) as url:
        all_at(feed, url)
        for resolution in (10, 20) * 3:
            clean = None
            while clean is None:
                with suppress(UnreachableSceneError):
                    clean = read(feed, resolution)
            np.testing.assert_array_equal(ShardReader(clean.shards[0][0]).pixels(), expected[resolution])


@pytest.mark.parametrize("driver", ["COG", "JP2OpenJPEG"])
def test_a_truncated_remote_file_is_refused(feed, driver):
    feed.add(values=digital_numbers(1, 512), driver=driver, **JPEG_2000 if driver[0] == "J" else {})
    file = feed.catalogue.parent / "1" / "green.tif"
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    with (
        faulty_server(feed.catalogue.parent, lambda _: None) as url,
        pytest.raises(UnusableSceneError, match="damaged"),
    ):
        all_at(feed, url)
        read(feed)


def test_a_login_page_and_a_server_without_ranges_are_named(feed):
    feed.add()
    for headers, message in (({"Content-Type": "text/html"}, "web page"), ({}, "ignores range requests")):
        with faulty_server(feed.catalogue.parent, lambda _, headers=headers: (200, headers)) as url:
            all_at(feed, url)
            with pytest.raises(UnusableSceneError, match=message):
                read(feed)


@pytest.mark.parametrize("settings", [{}, {"allowed_hosts": ["127.0.0.1"]}])
@pytest.mark.parametrize("trick", ["vrt", "redirect"])
def test_a_remote_file_cannot_lead_to_a_local_one(feed, tmp_path, trick, settings):
    feed.add()
    private = write_raster(tmp_path / "private.tif", digital_numbers(2)[0])
    if trick == "vrt":
        rasterio.shutil.copy(private, feed.folder / "feed/1/red.tif", driver="VRT")
    redirect = (302, {"Location": private.as_uri()}) if trick == "redirect" else None
    with faulty_server(feed.catalogue.parent, lambda _: redirect) as url, pytest.raises(UnusableSceneError):
        point(feed, red=url)
        read(feed, **settings)


def test_a_busy_file_server_is_left_alone_for_as_long_as_it_asks(feed):
    for _ in range(4):
        feed.add()
    seen = []
    with faulty_server(
        feed.catalogue.parent, lambda p: seen.append(p) or (429, {"Retry-After": "900"}) if ".tif" in p else None
    ) as url:
        feed.configure(source={"url": f"{url}/catalog.json"})
        with pytest.raises(UserError, match=r"4 scene\(s\) could not be read"):
            feed.ingest()
    assert set(seen) == {"/1/red.tif"}
    assert feed.rows("SELECT max(retry_at) FROM scenes")[0][0] > time.time() + 800
    assert "1 scene(s) wait for a retry" in cli("status", feed.config_file).stdout


def test_max_readers_bounds_the_connections(feed):
    for _ in range(4):
        feed.add()
    lock, overlaps = threading.Lock(), []

    def slowly(path):
        if lock.acquire(blocking=False):
            time.sleep(0.03)
            lock.release()
        else:
            overlaps.append(path)

    with faulty_server(feed.catalogue.parent, slowly) as url:
        feed.configure(
            source={"url": f"{url}/catalog.json", "max_readers": 1}, ingest={"readers": 3}, chips={"resolution": 10}
        )
        assert (feed.ingest()["chips"], overlaps) == (256, [])


def test_a_token_goes_only_to_its_own_host(feed, monkeypatch):
    feed.add()
    root, elsewhere = feed.catalogue.parent, []
    monkeypatch.setenv("TOKEN", "hunter2")

    def signed_for_get_only(request):
        elsewhere.append(request.headers.get("Authorization"))
        return 403 if "green" in request and request.method != "GET" else None

    with faulty_server(root, signed_for_get_only) as other:

        def guarded(request):
            if request.headers.get("Authorization") != "Bearer hunter2":
                return 401
            return (303, {"Location": f"{other}{request}?Signature=1"}) if "green" in request else None

        with faulty_server(root, guarded) as home:
            point(feed, red=home, green=home, blue=other)
            with pytest.raises(UnusableSceneError, match=r"401.*`tokens`"):
                read(feed)
            feed.configure(source={"url": f"{home}/catalog.json", "tokens": {home: {"env": "TOKEN"}}})
            assert "hunter2" not in cli("ingest", feed.config_file).stderr
    np.testing.assert_allclose(feed.buffer[:], EXPECTED, atol=1e-6)
    assert set(elsewhere) == {None}


def test_allowed_hosts_hold_for_links_and_redirects(feed):
    feed.add()
    seen = []
    with faulty_server(feed.catalogue.parent, seen.append) as url:
        forbidden = url.replace("127.0.0.1", "localhost")
        with faulty_server(feed.catalogue.parent, lambda path: (302, {"Location": forbidden + path})) as redirecting:
            for base in (forbidden, redirecting):
                point(feed, red=base)
                with pytest.raises(UnusableSceneError, match="localhost is not among"):
                    read(feed, allowed_hosts=["127.0.0.1"])
            assert not seen
            assert read(feed, allowed_hosts="127.0.0.*, LocalHost").chips == 64


def test_files_are_signed_just_before_reading_and_signatures_are_kept_nowhere(feed):
    feed.add()
    issued, valid = [], []

    def planetary_computer(request):
        if request.startswith("/token/"):
            issued.append(request)
            valid[:] = [f"sig=hunter{len(issued)}"]
            return {"token": valid[0], "msft:expiry": (datetime.now(UTC) + timedelta(minutes=45)).isoformat()}
        return None if request.partition("?")[2] in valid else 403

    with faulty_server(feed.catalogue.parent, planetary_computer) as url:
        all_at(feed, url)
        feed.items[1]["assets"]["red"]["href"] += "?sig=hunter0"
        gone = feed.add("gone")
        gone["assets"]["red"]["href"] = f"{url}/1/gone.tif?sig=hunter0"
        feed.publish()
        signing = {"url": f"{url}/token", "hosts": ["127.0.0.1"]}
        assert (read(feed, signing=signing).chips, read(feed, signing=signing).chips, issued) == (
            64,
            64,
            ["/token/127/1"],
        )
        valid.clear()  # revoked early
        assert (read(feed, signing=signing).chips, len(issued)) == (64, 2)
        log = cli("ingest", feed.config_file).stderr
    assert "404" in feed.reasons["gone"]
    with feed.state.ledger() as ledger:
        payloads = [
            zlib.decompress(row[0]) for row in ledger.rows("SELECT payload FROM scenes WHERE payload IS NOT NULL")
        ]
    assert "hunter" not in f"{log} {feed.reasons} {feed.status} {payloads}"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as served:
        yield served


def upload(client, bucket, folder, prefix=""):
    client.create_bucket(Bucket=bucket)
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        client.put_object(Bucket=bucket, Key=prefix + str(path.relative_to(folder)), Body=path.read_bytes())


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("ACCESS", S3_KEYS["AWS_ACCESS_KEY_ID"])
    monkeypatch.setenv("SECRET", S3_KEYS["AWS_SECRET_ACCESS_KEY"])
    return {"access_key": {"env": "ACCESS"}, "secret_key": {"env": "SECRET"}}


def test_a_catalogue_and_its_jpeg_2000_files_in_a_private_bucket(feed, s3, keys):
    endpoint, client = s3
    feed.add(driver="JP2OpenJPEG", **JPEG_2000)
    feed.add("gone")
    shutil.rmtree(feed.catalogue.parent / "2")
    upload(client, "private", feed.catalogue.parent, "my scenes/")
    feed.configure(source={"url": "s3://private/my scenes/catalog.json", "s3": {"endpoint": endpoint, **keys}})
    assert S3_KEYS["AWS_SECRET_ACCESS_KEY"] not in cli("ingest", feed.config_file).stderr
    np.testing.assert_allclose(feed.buffer[:], EXPECTED, atol=1e-6)
    assert "404 NoSuchKey" in feed.reasons["gone"]


def test_s3_credentials_from_the_environment_none_or_wrong(feed, s3, monkeypatch):
    endpoint, client = s3
    feed.add()
    upload(client, "scenes", feed.catalogue.parent)
    all_at(feed, "s3://scenes")
    for settings in ({}, {"anonymous": True}):
        with pytest.raises(UnusableSceneError, match=r"403.*`s3` credentials"):
            read(feed, s3={"endpoint": endpoint, **settings})
    everyone = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::scenes/*"}
    with monkeypatch.context() as patched:
        for name, value in (S3_KEYS | {"AWS_S3_ENDPOINT": endpoint[7:], "AWS_HTTPS": "NO"}).items():
            patched.setenv(name, value)
        assert read(feed, s3={"region": "us-east-1"}).chips == 64
        with pytest.raises(UnusableSceneError, match="s3://scenes is not among"):
            read(feed, allowed_hosts=["s3://other", "*"])
    client.put_bucket_policy(Bucket="scenes", Policy=json.dumps({"Version": "2012-10-17", "Statement": [everyone]}))
    assert read(feed, s3={"endpoint": endpoint, "anonymous": True}).chips == 64


@pytest.mark.parametrize("pays", [False, True])
def test_the_reader_pays_only_when_the_config_says_so(feed, keys, monkeypatch, pays):
    feed.add()
    feed.items[1]["assets"]["red"]["alternate"] = {"S3": {"href": "s3://feed/1/red.tif"}}
    feed.publish()
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    payers, outage = set(), [503]

    def bucket(request):
        payers.add(request.headers.get("x-amz-request-payer"))
        return outage[0]

    with faulty_server(feed.folder, bucket) as endpoint:
        settings = {"alternate": "s3", "s3": {"endpoint": endpoint, "requester_pays": pays, **keys}}
        with pytest.raises(UnreachableSceneError):
            read(feed, **settings)
        outage[0] = None
        assert read(feed, **settings).chips == 64
    assert payers == {"requester" if pays else None}


@pytest.mark.parametrize("name", ["1/my réd.tif", "1/my%20r%C3%A9d.tif"])
def test_links_with_spaces_and_accents(feed, name):
    feed.add()
    (feed.catalogue.parent / "1/red.tif").rename(feed.catalogue.parent / "1/my réd.tif")
    feed.items[1]["assets"]["red"]["href"] = name
    feed.publish()
    with faulty_server(feed.catalogue.parent, lambda _: None) as url:
        assert read(feed, url=f"{url}/catalog.json").chips == 64
