# Scenes announced on a Kafka topic. To try it: stream-cssl publish configs/kafka.yaml ITEM.json
state_dir: ../state/kafka

sources:
  - type: kafka
    name: kafka
    bootstrap_servers: localhost:9092
    topic: scenes
    # allowed_folders: [/data/scenes]  # messages may name local files only here
    # security_protocol: SASL_SSL
    # sasl_mechanism: SCRAM-SHA-512
    # sasl_plain_username: stream-cssl
    # sasl_plain_password: {env: KAFKA_PASSWORD}

chips: {bands: [red, green, blue], size: 64}
