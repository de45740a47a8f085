"""A service that closes the loop: it serves a stream's policies and logs to the stream's inputs.

    python examples/serve.py --arms a,b,c --logs logs --stream out    # through folders
    python examples/serve.py --arms a,b,c --brokers localhost:9092    # through Kafka

    curl -X POST localhost:8000/choose -d '{"learner_id": "ads"}'
    curl -X POST localhost:8000/reward -d '{"learner_id": "ads", "decision_id": "…", "reward": 1}'

It imports neither Beam nor a compiler. Kafka needs `confluent-kafka`.
"""

import argparse
import json
import logging
import threading
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from delayed_ops import Policy, load_policies
from delayed_ops.errors import InputError
from delayed_ops.serving.loading import LATEST_POLICIES
from delayed_ops.serving.messages import PolicyReader


def encode(record: dict[str, Any]) -> bytes:
    return json.dumps(record, default=datetime.isoformat).encode()


class Folders:
    """Adds lines to a file for each hour, and reloads the stream's policies when they change."""

    def __init__(self, logs: Path, stream: Path) -> None:
        self._logs, self._stream, self._name = logs, stream, uuid.uuid4().hex
        self._policies: dict[str, Policy] = {}
        self._loaded = 0
        self._lock = threading.Lock()
        for kind in ("decisions", "losses"):
            (logs / kind).mkdir(parents=True, exist_ok=True)
        self._reload()
        threading.Thread(target=self._keep_reloading, daemon=True).start()

    def policy(self, learner_id: str) -> Policy:
        return self._policies.get(learner_id) or Policy(learner_id)

    def log(self, kind: str, record: dict[str, Any]) -> None:
        path = self._logs / kind / f"{datetime.now(UTC):%Y%m%dT%H}-{self._name}.jsonl"
        with self._lock, path.open("ab") as file:
            file.write(encode(record) + b"\n")

    def close(self) -> None:
        pass

    def _reload(self) -> None:
        path = self._stream / LATEST_POLICIES
        if path.exists() and (changed := path.stat().st_mtime_ns) != self._loaded:
            self._policies, self._loaded = load_policies(self._stream), changed

    def _keep_reloading(self) -> None:
        while True:
            time.sleep(0.1)
            try:
                self._reload()
            except (InputError, OSError) as error:
                logging.warning("serving the policies loaded before: %s", error)


class Kafka:
    """It starts once the policy topic is read to its end, so a restart serves nothing older."""

    def __init__(self, brokers: str, topics: dict[str, str]) -> None:
        from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

        self._topics, self._reader, topic = topics, PolicyReader(), topics["policies"]
        self._producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
        settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
        self._consumer = Consumer({"bootstrap.servers": brokers, **settings})
        self._unread = set(self._consumer.list_topics(topic, timeout=30).topics[topic].partitions)
        if not self._unread:
            raise SystemExit(f"there is no topic {topic}")
        # Every server needs every partition, so they are not shared out in a group.
        self._consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in self._unread])
        while self._unread:
            self._take_next()
        threading.Thread(target=self._keep_taking, daemon=True).start()

    def policy(self, learner_id: str) -> Policy:
        return self._reader.of(learner_id)

    def log(self, kind: str, record: dict[str, Any]) -> None:
        # On a cluster, the stream's watermark follows this timestamp.
        stamp = int(record["event_time"].timestamp() * 1000)
        topic = self._topics[kind]
        self._producer.produce(topic, encode(record), timestamp=stamp, on_delivery=_report_failure)
        self._producer.poll(0)

    def close(self) -> None:
        self._producer.flush(10)

    def _take_next(self) -> None:
        if (message := self._consumer.poll(1)) is None:
            return
        if (error := message.error()) is None:
            try:
                self._reader.take(message.key(), message.value())
            except InputError as complaint:
                logging.warning("offset %s: %s", message.offset(), complaint)
        elif error.name() == "_PARTITION_EOF":
            self._unread.discard(message.partition() or 0)
        else:
            logging.warning("%s", error)

    def _keep_taking(self) -> None:
        while True:
            self._take_next()


def _report_failure(error: Any, message: Any) -> None:
    if error:
        logging.error("not logged to %s: %s", message.topic(), error)


class Service(ThreadingHTTPServer):
    def __init__(self, port: int, arms: list[str], link: Folders | Kafka) -> None:
        self._arms, self._link = arms, link
        super().__init__(("127.0.0.1", port), Handler)

    def choose(self, request: dict[str, Any]) -> dict[str, Any]:
        policy = self._link.policy(str(request["learner_id"]))
        choice = policy.choose(uuid.uuid4(), self._arms, context=request.get("context"))
        self._link.log("decisions", choice.record)
        return {name: getattr(choice, name) for name in ("decision_id", "arm", "version")}

    def reward(self, request: dict[str, Any]) -> dict[str, Any]:
        outcome = {name: request[name] for name in ("learner_id", "decision_id", "reward")}
        self._link.log("losses", outcome | {"event_time": datetime.now(UTC)})
        return {}


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_POST(self) -> None:
        action = {"/choose": self.server.choose, "/reward": self.server.reward}.get(self.path)
        if action is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            answer = action(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (ValueError, TypeError, KeyError) as error:
            return self.send_error(HTTPStatus.BAD_REQUEST, explain=repr(error))
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a stream's policies over HTTP.")
    parser.add_argument("--arms", required=True, metavar="A,B,...")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="gets decisions/ and losses/")
    parser.add_argument("--stream", type=Path, metavar="DIR", help="the stream's --output")
    parser.add_argument("--brokers", metavar="HOST:PORT")
    kinds = ("decisions", "losses", "policies")
    for kind in kinds:
        parser.add_argument(f"--{kind}", default=kind, metavar="TOPIC")
    args = parser.parse_args()
    if bool(args.brokers) == bool(args.logs and args.stream):
        parser.error("give either --brokers, or --logs and --stream")
    topics = {kind: getattr(args, kind) for kind in kinds}
    link = Kafka(args.brokers, topics) if args.brokers else Folders(args.logs, args.stream)
    with Service(args.port, args.arms.split(","), link) as service, closing(link):
        print(f"Serving on http://127.0.0.1:{service.server_port}", flush=True)
        service.serve_forever()


if __name__ == "__main__":
    main()
