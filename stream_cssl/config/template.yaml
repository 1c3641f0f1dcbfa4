# A stream-cssl config. Only `state_dir` and `sources` are required; commented values are the defaults.
# Relative paths start at this file's folder.

state_dir: state  # ledger, chips, checkpoints and encoders; keep it on a local disk

sources:
  # A STAC API, or a static catalog, collection, item or ItemCollection, by URL or path.
  - type: stac
    url: https://earth-search.aws.element84.com/v1
    collections: [sentinel-2-c1-l2a]
    bbox: [14.9, 45.0, 16.5, 47.0]  # west, south, east, north
    since: $since
    poll_every: 10m
  # - {type: kafka, bootstrap_servers: "localhost:9092", topic: scenes}
  # - {type: folder, path: incoming}

chips:
  # bands: [red, green, blue]  # common names or band numbers, such as nir or B8A
  # size: 64                   # pixels; the resolution is that of the finest band unless you set `resolution`
  # min_clear: 0.9             # share of a chip that must be free of cloud, shadow and nodata
  # max_per_scene: 1024        # larger scenes are sampled

buffer:
  # max_size: 50GB       # chips that have trained make room for new ones
  # memory_chips: 10000  # past chips that are replayed in every task

schedule:
  # min_chips: 2000
  # max_chips: 20000  # a task closes at this many chips,
  # max_age: 7d       # or once it has min_chips and its first chip has waited this long,
  # drift: true       # or where the feed shifts

encoder:
  # backbone: resnet18  # any timm model
  # weights: default    # timm's default for the backbone, a timm name such as resnet18.a1_in1k, a file, or none

train:
  # method: decoupled
  # epochs: 10
  # batch_size: 128

gate:
  # enabled: true  # a new version serves only if it is no worse; a `probe` folder judges that by your own labels

versions:
  # keep: 20  # older ones are deleted, unless they are pinned

# embeddings: false  # true embeds each stored chip, for `search` and the page

serve:
  # host: 127.0.0.1  # any other needs a `token`
  # port: 8000

# device: auto  # cuda fails rather than fall back to the CPU
