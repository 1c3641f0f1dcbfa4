# Live Harmonized Landsat and Sentinel-2 (HLS) from NASA. Set `bbox` and `since` to your area and period.
# It needs an Earthdata Login token in the file named below. Tokens expire; replace the file, and no restart is needed.
state_dir: ../state/nasa-hls

sources:
  - type: stac
    name: nasa-hls
    url: https://cmr.earthdata.nasa.gov/stac/LPCLOUD
    collections: [HLSS30_2.0, HLSL30_2.0]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: 2026-09-01
    max_cloud_cover: 80
    poll_every: 30m
    tokens:
      data.lpdaac.earthdatacloud.nasa.gov: {file: ~/.earthdata-token}

chips: {bands: [red, green, blue], size: 64}
