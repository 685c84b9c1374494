"""A distributed Kafka Connect worker starts, and moves a file through a topic into another."""

from harness import topics
from harness.connect import Worker
from harness.process import wait_until


def test_a_worker_moves_a_file_and_resumes_from_its_stored_offset(broker, tmp_path):
    topic = topics.unused_name()
    source, sink = tmp_path / "source.txt", tmp_path / "sink.txt"
    source.touch()
    sink.touch()
    connectors = {
        f"{topic}-source": {
            "connector.class": "FileStreamSource",
            "file": str(source),
            "topic": topic,
            "exactly.once.support": "required",
            "topic.creation.default.partitions": 1,
            "topic.creation.default.replication.factor": 1,
        },
        f"{topic}-sink": {
            "connector.class": "FileStreamSink",
            "file": str(sink),
            "topics": topic,
            "consumer.override.isolation.level": "read_committed",
        },
    }

    def move(name):
        with source.open("a") as file:
            file.writelines(f"{name} line {number}\n" for number in range(1000))
        wait_until(lambda: sink.stat().st_size >= source.stat().st_size, "the sink has caught up")
        assert sink.read_text().splitlines() == source.read_text().splitlines()

    with Worker(broker, tmp_path) as worker:
        assert worker.call("GET", "/")["kafka_cluster_id"] == broker.cluster_id
        for name, config in connectors.items():
            worker.call("POST", "/connectors", {"name": name, "config": config})
        move("first")

        path = f"/connectors/{topic}-source"
        (stored,) = worker.call("GET", f"{path}/offsets")["offsets"]
        assert stored["offset"] == {"position": source.stat().st_size}
        worker.call("POST", f"{path}/tasks/0/restart")
        move("second")

        for name in connectors:
            tasks = worker.call("GET", f"/connectors/{name}/status")["tasks"]
            assert [task["state"] for task in tasks] == ["RUNNING"]
