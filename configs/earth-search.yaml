# Live Sentinel-2 L2A from Element 84's Earth Search. It needs no account.
# Set `bbox` and `since` to your area and period. docs/configuration.md lists every setting.
state_dir: ../state/earth-search

sources:
  - type: stac
    name: earth-search
    url: https://earth-search.aws.element84.com/v1
    collections: [sentinel-2-c1-l2a]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: 2026-09-01
    max_cloud_cover: 80
    poll_every: 10m

chips: {bands: [red, green, blue], size: 64}
encoder: {weights: resnet18.a1_in1k}
