"""Where the repository is, and where `interop/install` puts things."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = REPOSITORY / "interop" / ".cache"
KAFKA_JARS = CACHE / "kafka"
KAFKA_RELEASES = CACHE / "releases"
CONNECT_JARS = CACHE / "connect"
JAVA_CLASSES = CACHE / "java"
GO_DRIVER = CACHE / "go" / "driver"
SHIM = CACHE / "shim" / "shim.so"
PROMTOOL = CACHE / "promtool" / "promtool"
NODE_DRIVER = CACHE / "node" / "driver.js"
MINIO = CACHE / "minio" / "bin" / "minio"
