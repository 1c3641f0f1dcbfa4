state_dir: /var/lib/stream-cssl/state
sources:  # set your own
  - {type: folder, path: /srv/incoming}
embeddings: true
device: cuda
