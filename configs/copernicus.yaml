# Live Sentinel-2 L2A from the Copernicus Data Space Ecosystem. It needs S3 keys from a free account there.
# Set `bbox` and `since` to your area and period.
state_dir: ../state/copernicus

sources:
  - type: stac
    name: copernicus
    url: https://stac.dataspace.copernicus.eu/v1
    collections: [sentinel-2-l2a]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: 2026-09-01
    max_cloud_cover: 80
    poll_every: 10m
    max_readers: 2  # an account may hold four connections
    s3:
      endpoint: https://eodata.dataspace.copernicus.eu
      access_key: {env: CDSE_ACCESS_KEY}
      secret_key: {env: CDSE_SECRET_KEY}

chips: {bands: [red, green, blue], size: 64}
