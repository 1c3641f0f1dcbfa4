# Also set `device: cpu` in config.yaml.
services:
  stream-cssl:
    deploy: !reset {}
