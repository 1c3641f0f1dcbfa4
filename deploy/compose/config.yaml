state_dir: /data/state
sources:
  - {type: kafka, name: scenes, bootstrap_servers: "kafka:19092", topic: scenes}
embeddings: true
serve: {host: 0.0.0.0, token: {file: /run/secrets/token}}
device: cuda
