import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import requests
from ruamel.yaml import YAML

from stream_cssl.config.loading import load_config
from tests.support.processes import eventually, npy, running
from tests.support.servers import program, prometheus

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARDS = {file.name: file.read_text() for file in (DEPLOY / "grafana/dashboards").iterdir()}
RULES = YAML(typ="safe").load(DEPLOY / "alerts.yml")["groups"][0]["rules"]


def output_of(*command, **environment):
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_dashboards_are_what_their_script_writes():
    assert runpy.run_path(DEPLOY / "grafana/build.py")["dashboards"]() == DASHBOARDS


def test_the_dashboards_follow_grafanas_schema(real_data):
    schema = json.loads((real_data / "grafana/dashboard.schema.json").read_text()) | {"$ref": "#/definitions/Dashboard"}
    for text in DASHBOARDS.values():
        jsonschema.Draft7Validator(schema).validate(json.loads(text))


def test_each_alert_has_a_passing_test_and_a_runbook_entry():
    output_of(program("promtool"), "test", "rules", DEPLOY / "alerts.test.yml")
    for rule in RULES:
        assert f"alertname: {rule['alert']}\n" in (DEPLOY / "alerts.test.yml").read_text()
        assert f"`{rule['alert']}`" in (ROOT / "docs/alerts.md").read_text()


def test_every_panel_and_alert_reads_series_of_the_real_daemon(trained, tmp_path):
    for _ in range(6):
        trained.add()
    (tmp_path / "incoming").mkdir()
    sources = [*json.loads(trained.config_file.read_text())["sources"], {"type": "folder", "path": "incoming"}]
    settings = {"embeddings": True, "gate": {"enabled": True}, "schedule": {"max_chips": 384}}
    trained.configure(sources=sources, **settings)
    panels = [panel for text in DASHBOARDS.values() for panel in json.loads(text)["panels"]]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += [selector for rule in RULES for selector in re.findall(r"stream_cssl_\w+(?:\{.*?\})?", rule["expr"])]
    with running(trained.config_file) as daemon, prometheus(daemon.url, tmp_path / "prometheus") as query:
        daemon.wait_for("(published|held back) v0003")

        def all_answer():
            requests.post(f"{daemon.url}/v1/embed", npy(trained.buffer[0]), timeout=60)
            while queries and query(queries[-1].replace("$instance", daemon.url[7:]).replace("$__rate_interval", "1m")):
                queries.pop()
            return not queries

        try:
            eventually(all_answer, 60)
        finally:
            print("without series:", queries[-1:])
        assert query('up{job="stream-cssl"}') == [1]
        daemon.stop()


@pytest.mark.parametrize("kind", ["compose", "kubernetes", "systemd"])
def test_the_configs_load_and_insist_on_the_gpu(kind):
    config = load_config(DEPLOY / kind / "config.yaml")
    assert config.device == "cuda"
    assert config.serve.token or config.serve.host == "127.0.0.1"


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    command = [program("docker-compose"), "--file", DEPLOY / "compose/compose.yaml"]
    secrets = {"GRAFANA_PASSWORD": "x", "STREAM_CSSL_TOKEN": "x"}
    services = json.loads(output_of(*command, "config", "--format=json", **secrets))["services"].values()
    assert [port["host_ip"] for service in services for port in service.get("ports", ())] == ["127.0.0.1"] * 4
    mounted = [
        mount["source"] for service in services for mount in service.get("volumes", ()) if mount["type"] == "bind"
    ]
    assert [Path(path).exists() for path in mounted] == [True] * 5
    assert "nvidia" not in output_of(*command, "--file", DEPLOY / "compose/cpu.yaml", "config", **secrets)
    output_of(program("promtool"), "check", "config", "--syntax-only", DEPLOY / "compose/prometheus.yml")


def test_the_image_copies_what_the_build_needs_and_drops_root():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copied = [name for line in re.findall(r"^COPY (.*)", dockerfile, re.MULTILINE) for name in line.split()[:-1]]
    assert all((ROOT / name).exists() for name in copied)
    assert set(copied) == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001"]


def test_the_manifests_are_valid():
    manifests = list(YAML(typ="safe").load_all(output_of(program("kustomize"), "build", DEPLOY / "kubernetes")))
    assert [manifest["kind"] for manifest in manifests] == ["ConfigMap", "Service", "StatefulSet"]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_the_unit_is_valid(tmp_path):
    unit = (DEPLOY / "systemd/stream-cssl.service").read_text().replace("/opt/stream-cssl", sys.prefix)
    (tmp_path / "stream-cssl.service").write_text(unit)
    output_of(program("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / "stream-cssl.service")
