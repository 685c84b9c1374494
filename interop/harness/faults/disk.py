"""A small ext4 file system on a loop device, which can fill up and lose power."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.process import run

_EXT4_IOC_SHUTDOWN = 0x8004587D
# Writes out neither data nor the file system's own journal.
_EXT4_GOING_FLAGS_NOLOGFLUSH = 2


class Disk:
    def __init__(self, device: Path, image: Path, root: Path) -> None:
        self.root = root
        self._device = device
        self._image = image

    @property
    def free_bytes(self) -> int:
        room = os.statvfs(self.root)
        return room.f_bavail * room.f_frsize

    def mount(self) -> None:
        run(["mount", "-t", "ext4", self._device, self.root])

    def unmount(self) -> None:
        """Also drops the file system's pages from the cache."""
        run(["umount", self.root])

    def cut_power(self) -> None:
        """From now until the next mount, nothing more reaches the device."""
        with self._opened_root() as root:
            fcntl.ioctl(root, _EXT4_IOC_SHUTDOWN, struct.pack("I", _EXT4_GOING_FLAGS_NOLOGFLUSH))

    def fill(self) -> None:
        """Takes every block that is free now."""
        with self._opened_root() as root:
            filler = os.open("filler", os.O_WRONLY | os.O_CREAT | os.O_APPEND, dir_fd=root)
        try:
            # A sync gives back what ext4 had set aside for delayed writes.
            while sum(_append_until_full(filler, size) for size in (1 << 20, 1 << 10)):
                os.fsync(filler)
        finally:
            os.close(filler)

    def remove_filler(self) -> None:
        (self.root / "filler").unlink()

    @contextmanager
    def _opened_root(self) -> Iterator[int]:
        """Makes sure that the descriptor is on our image, and not on the machine's own disk."""
        root = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            backing = Path(f"/sys/block/{self._device.name}/loop/backing_file").read_text().strip()
            if os.fstat(root).st_dev != self._device.stat().st_rdev or Path(backing) != self._image:
                raise RuntimeError(f"{self.root} is not on {self._image}")
            yield root
        finally:
            os.close(root)


@contextmanager
def mounted(home: Path, mib: int) -> Iterator[Disk]:
    """Its image and its mount point are in `home`. No blocks are reserved for root."""
    image, root = home / "disk.img", home / "disk"
    root.mkdir(parents=True)
    with image.open("xb") as file:
        file.truncate(mib << 20)
    # Blocks of 4 KiB, as on a disk of an ordinary size.
    run(["mkfs.ext4", "-q", "-m0", "-b4096", "-i8192", image])
    device = Path(run(["losetup", "--find", "--show", image]).stdout.decode().strip())
    disk = Disk(device, image, root)
    try:
        disk.mount()
        yield disk
    finally:
        try:
            if root.is_mount():
                disk.unmount()
        finally:
            run(["losetup", "--detach", device])
        image.unlink()


def _append_until_full(file: int, size: int) -> int:
    written = 0
    try:
        while True:
            written += os.write(file, bytes(size))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    return written
