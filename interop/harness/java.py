"""Command lines for Kafka's classes and ours."""

from collections.abc import Sequence
from pathlib import Path

from harness.paths import JAVA_CLASSES, KAFKA_JARS
from harness.process import Command

# The defaults of Kafka's launch scripts, less JMX, which would listen beyond loopback.
STOCK_FLAGS = (
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
# A program that lives for a second never repays the optimising compiler.
QUICK_START_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
SHORT_LIVED_FLAGS = (*QUICK_START_FLAGS, QUIET)


def java(main: str, flags: Sequence[str] = SHORT_LIVED_FLAGS, jars: Path = KAFKA_JARS) -> Command:
    # The locale is fixed because we parse the numbers that tools print.
    locale = ("-Duser.language=en", "-Duser.country=US")
    return ["java", *flags, *locale, "-cp", f"{JAVA_CLASSES}:{jars}/*", main]


def kafka_tool(name: str, flags: Sequence[str] = SHORT_LIVED_FLAGS) -> Command:
    return java(f"org.apache.kafka.tools.{name}", flags)
