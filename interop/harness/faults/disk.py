"""A small file system on a loop device, which can fill up and lose power."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.process import run

# ext4, XFS and btrfs share this call. The flag writes out neither data nor their own journal.
_SHUTDOWN, _NOLOGFLUSH = 0x8004587D, 2
_FREEZE, _THAW = 0xC0045877, 0xC0045878
# Blocks of 4 KiB, as on a disk of an ordinary size. None are reserved for root.
_EXT4 = ["mkfs.ext4", "-q", "-m0", "-b4096", "-i8192"]
_MKFS = {
    "ext4": _EXT4,
    "xfs": ["mkfs.xfs", "-q"],
    "btrfs": ["mkfs.btrfs", "-q"],
    "overlayfs": _EXT4,
}
ON_A_DEVICE = list(_MKFS)


class Disk:
    def __init__(self, device: Path, image: Path, root: Path, is_overlaid: bool) -> None:
        # With an overlay, the file system on the device is its upper layer.
        self.root = root.with_name("merged") if is_overlaid else root
        self._mount_point = root
        # XFS answers no question about a mount once it is shut down.
        self._mounted: list[Path] = []
        self._device = device
        self._image = image

    @property
    def free_bytes(self) -> int:
        room = os.statvfs(self.root)
        return room.f_bavail * room.f_frsize

    def mount(self) -> None:
        run(["mount", self._device, self._mount_point])
        self._mounted.append(self._mount_point)
        if self.root != self._mount_point:
            layers = {
                name: self._mount_point / name for name in ("lowerdir", "upperdir", "workdir")
            }
            for directory in (self.root, *layers.values()):
                directory.mkdir(exist_ok=True)
            options = ",".join(f"{name}={path}" for name, path in layers.items())
            run(["mount", "-t", "overlay", "overlay", "-o", options, self.root])
            self._mounted.append(self.root)

    def unmount(self) -> None:
        """Also drops the file system's pages from the cache."""
        while self._mounted:
            run(["umount", self._mounted.pop()])

    def cut_power(self) -> None:
        """From now until the next mount, nothing more reaches the device."""
        with self._opened_root() as root:
            fcntl.ioctl(root, _SHUTDOWN, struct.pack("I", _NOLOGFLUSH))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Meanwhile, every call that would change the file system hangs."""
        with self._opened_root() as root:
            fcntl.ioctl(root, _FREEZE, 0)
            try:
                yield
            finally:
                fcntl.ioctl(root, _THAW, 0)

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
        (self._mount_point / "filler").unlink()

    @contextmanager
    def _opened_root(self) -> Iterator[int]:
        """Makes sure that the descriptor is on our image, and not on the machine's own disk."""
        root = os.open(self._mount_point, os.O_RDONLY | os.O_DIRECTORY)
        try:
            backing = Path(f"/sys/block/{self._device.name}/loop/backing_file").read_text().strip()
            source = run(["findmnt", "-no", "SOURCE", "--mountpoint", self._mount_point]).stdout
            if Path(source.decode().strip()) != self._device or Path(backing) != self._image:
                raise RuntimeError(f"{self.root} is not on {self._image}")
            yield root
        finally:
            os.close(root)


@contextmanager
def mounted(home: Path, mib: int, kind: str = "ext4") -> Iterator[Disk]:
    """Its image and its mount point are in `home`."""
    image, root = home / "disk.img", home / "disk"
    root.mkdir(parents=True)
    with image.open("xb") as file:
        file.truncate(mib << 20)
    run([*_MKFS[kind], image])
    device = Path(run(["losetup", "--find", "--show", image]).stdout.decode().strip())
    disk = Disk(device, image, root, is_overlaid=kind == "overlayfs")
    try:
        disk.mount()
        yield disk
    finally:
        try:
            disk.unmount()
        finally:
            run(["losetup", "--detach", device])
        image.unlink()


@contextmanager
def directory_on(home: Path, mib: int, kind: str) -> Iterator[Path]:
    """The root of a new file system, which may also be a tmpfs."""
    if kind != "tmpfs":
        with mounted(home, mib, kind) as disk:
            yield disk.root
        return
    (root := home / "disk").mkdir(parents=True)
    run(["mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", root])
    try:
        yield root
    finally:
        run(["umount", root])


def _append_until_full(file: int, size: int) -> int:
    written = 0
    try:
        while True:
            written += os.write(file, bytes(size))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    return written
