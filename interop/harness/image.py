"""What the Dockerfile makes, as files in a directory and as processes on loopback."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.chiplog import binary
from harness.paths import REPOSITORY
from harness.ports import free_addresses

DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()


def instruction(name: str) -> list[str]:
    """Its arguments, where they are a list."""
    (arguments,) = re.findall(rf"^{name} .*?(\[.*\])$", DOCKERFILE, re.MULTILINE)
    return [str(argument) for argument in json.loads(arguments)]


class Container:
    """Each path of the image lies below `root`, and each of its ports is a free one on loopback."""

    def __init__(self, root: Path) -> None:
        self.root, self.log = root, root / "log"
        self._addresses: dict[str, str] = defaultdict(iter(set(free_addresses(8))).__next__)
        for source, target in re.findall(
            r"^COPY (?:--\S+ )?(\S+) (/\S+)$", DOCKERFILE, re.MULTILINE
        ):
            if source.startswith("/built/"):
                self._place(target).symlink_to(binary())
            else:
                self.write(target, (REPOSITORY / source).read_text())
                shutil.copymode(REPOSITORY / source, self._place(target))

    def address(self, port: int) -> str:
        """Where a port is published."""
        return self._addresses[str(port)]

    def write(self, path: str, text: str) -> None:
        """Like Docker, it makes the whole file appear at once."""
        draft = self.root / "draft"
        draft.write_text(self._translate(text))
        draft.chmod(0o755)
        draft.rename(self._place(path))

    @contextmanager
    def running(
        self, entrypoint: Sequence[str], command: Sequence[str], variables: Mapping[str, str]
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Kills all of the container's processes on exit."""
        given = {**dict(re.findall(r"^ENV (\w+)=(\S+)$", DOCKERFILE, re.MULTILINE)), **variables}
        environment = {name: self._translate(value) for name, value in given.items()}
        environment["CHIPLOG_IMAGE_ROOT"] = str(self.root)
        environment["PATH"] = f"{self.root}/usr/local/bin:/usr/bin:/bin"
        home = self._place(re.findall(r"^WORKDIR (\S+)$", DOCKERFILE, re.MULTILINE)[-1])
        home.mkdir(exist_ok=True)
        arguments = [self._translate(argument) for argument in (*entrypoint, *command)]
        with (
            self.log.open("wb") as log,
            subprocess.Popen(
                arguments, env=environment, cwd=home, stdout=log, stderr=log, start_new_session=True
            ) as process,
        ):
            try:
                yield process
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def _place(self, path: str) -> Path:
        place = self.root / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _translate(self, text: str) -> str:
        text = re.sub(r"(?<![\w/!])(?=/(etc|var|tmp|usr|tc-start)\b)", str(self.root), text)
        return re.sub(
            r"(?:0\.0\.0\.0|localhost):(\d+)", lambda port: self._addresses[port[1]], text
        )
