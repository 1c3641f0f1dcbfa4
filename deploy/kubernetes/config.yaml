state_dir: /data/state
sources:  # set your own
  - {type: kafka, name: scenes, bootstrap_servers: "kafka:9092", topic: scenes}
embeddings: true
serve: {host: 0.0.0.0, token: {file: /run/secrets/stream-cssl/token}}
device: cuda
