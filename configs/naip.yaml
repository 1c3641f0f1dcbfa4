# Aerial imagery of the United States (NAIP) from Microsoft's Planetary Computer.
# Set `bbox` and `since` to your area and period.
state_dir: ../state/naip

sources:
  - type: stac
    name: naip
    url: https://planetarycomputer.microsoft.com/api/stac/v1
    collections: [naip]
    bbox: [-93.8, 41.5, -93.4, 41.7]  # west, south, east, north
    since: 2021-01-01
    poll_every: 12h
    signing: true

chips: {bands: [red, green, blue, nir], size: 128, resolution: 0.6}
