# Terrain-corrected Sentinel-1 backscatter from Microsoft's Planetary Computer, as linear power.
# Set `bbox` and `since` to your area and period. Over polar seas the bands are hh and hv.
state_dir: ../state/sentinel-1-rtc

sources:
  - type: stac
    name: sentinel-1-rtc
    url: https://planetarycomputer.microsoft.com/api/stac/v1
    collections: [sentinel-1-rtc]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: 2026-09-01
    poll_every: 10m
    unit: gamma0
    signing: true  # with a subscription key: {key: {env: PC_SDK_SUBSCRIPTION_KEY}}

chips: {bands: [vv, vh], size: 64}
