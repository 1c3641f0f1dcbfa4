# Live Landsat Collection 2 surface reflectance from USGS. Set `bbox` and `since` to your area and period.
# The files are in a bucket that charges the reader's AWS account, so nothing is read until you agree below.
# Planetary Computer has the same scenes for free.
state_dir: ../state/usgs-landsat

sources:
  - type: stac
    name: usgs-landsat
    url: https://landsatlook.usgs.gov/stac-server
    collections: [landsat-c2l2-sr]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: 2026-09-01
    max_cloud_cover: 80
    poll_every: 30m
    s3:
      region: us-west-2
      requester_pays: false  # true accepts the cost; the credentials are found as the AWS CLI finds them

chips: {bands: [red, green, blue], size: 64}
