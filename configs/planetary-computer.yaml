# Live Sentinel-2 L2A from Microsoft's Planetary Computer. It needs no account; files are signed as they are read.
# Set `bbox` and `since` to your area and period. For Landsat, use the collection landsat-c2-l2.
state_dir: ../state/planetary-computer

sources:
  - type: stac
    name: planetary-computer
    url: https://planetarycomputer.microsoft.com/api/stac/v1
    collections: [sentinel-2-l2a]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: 2026-09-01
    max_cloud_cover: 80
    poll_every: 10m
    signing: true

chips: {bands: [red, green, blue], size: 64}
