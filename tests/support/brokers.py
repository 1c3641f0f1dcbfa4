"""A real Kafka-protocol broker on loopback, and a gate that gives it the TLS and SASL that its build lacks."""

import json
import os
import select
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import closing, contextmanager, suppress
from uuid import uuid4

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import NewTopic

from tests.support.servers import S3_KEYS, free_port, listens, program, serving

APACHE_KAFKA = os.environ.get("STREAM_CSSL_TEST_KAFKA")
# Tansu waits half a session before it forms a group. Apache Kafka allows no shorter one than 6 s.
QUICK_GROUP = {"session_timeout_ms": 6000 if APACHE_KAFKA else 3000, "heartbeat_interval_ms": 300}


@contextmanager
def tansu(port=None, advertised_port=None, s3_endpoint=None):
    """With `s3_endpoint`, messages and offsets live in the bucket `tansu` there, and outlast the broker."""
    port = port or free_port()
    urls = [
        "--listener-url",
        f"tcp://127.0.0.1:{port}",
        "--advertised-listener-url",
        f"tcp://127.0.0.1:{advertised_port or port}",
    ]
    storage = ["--storage-engine", "s3://tansu/" if s3_endpoint else "memory://tansu/"]
    s3 = S3_KEYS | {"AWS_ENDPOINT": s3_endpoint, "AWS_ALLOW_HTTP": "true"} if s3_endpoint else {}
    with serving(
        [program("tansu"), "broker", "--silent", *urls, *storage], lambda: listens(port), env=os.environ | s3
    ) as broker:
        try:
            yield f"127.0.0.1:{port}"
        finally:
            broker.kill()


class Topic:
    def __init__(self, address, partitions=1, name=None, **security):
        self.name, self.partitions = name or f"scenes-{uuid4().hex}", partitions
        self._client = {"bootstrap_servers": address, **security}
        self.source = {
            "type": "kafka",
            "bootstrap_servers": address,
            "topic": self.name,
            "group_id": self.name,
            "options": QUICK_GROUP,
        }
        with closing(KafkaAdminClient(**self._client)) as admin:
            admin.create_topics([NewTopic(self.name, partitions, 1)])

    def send(self, *messages, partition=0, **options):
        with closing(KafkaProducer(**self._client, **options)) as producer:
            for message in messages:
                value = json.dumps(message).encode() if isinstance(message, dict | list) else message
                producer.send(self.name, value, b"key", partition=partition).get(30)

    @property
    def committed(self):
        with KafkaConsumer(**self._client, group_id=self.name, enable_auto_commit=False) as consumer:
            return [
                consumer.committed(TopicPartition(self.name, at), timeout_ms=30_000) for at in range(self.partitions)
            ]


_SASL_HANDSHAKE, _SASL_AUTHENTICATE, _API_VERSIONS = 17, 36, 18


def _frame(stream):
    size = stream.read(4)
    return size + stream.read(int.from_bytes(size))


@contextmanager
def gate(port, broker_port, certificate, user, password):
    """Ends TLS, asks for a SASL PLAIN login, and then passes everything to the broker."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)

    def log_in(client, broker):
        from_client, from_broker = client.makefile("rb"), broker.makefile("rb")
        while True:
            request = _frame(from_client)
            kind, version = struct.unpack_from(">hh", request, 4)
            if kind == _API_VERSIONS:
                broker.sendall(request)
                client.sendall(_frame(from_broker))
                continue
            is_known = f"\0{user}\0{password}".encode() in request
            if kind == _SASL_HANDSHAKE:
                body = struct.pack(">hih", 0, 1, 5) + b"PLAIN"
            elif kind == _SASL_AUTHENTICATE:
                code = 0 if is_known else 58
                body = (
                    struct.pack(">bhbbqb", 0, code, 0, 1, 0, 0)
                    if version >= 2
                    else struct.pack(">hhiq", code, -1, 0, 0)
                )
            else:
                return False
            client.sendall((len(body) + 4).to_bytes(4) + request[8:12] + body)
            if kind == _SASL_AUTHENTICATE:
                return is_known

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError, struct.error),
                tls.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", broker_port)) as broker,
            ):
                is_open = log_in(client, broker)
                if not is_open:
                    client.recv(1)  # hanging up at once can make the client drop the refusal unread
                while is_open:
                    for ready in select.select([client, broker], [], [])[0]:
                        is_open = piece = ready.recv(2**20)
                        (broker if ready is client else client).sendall(piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.shutdown()
