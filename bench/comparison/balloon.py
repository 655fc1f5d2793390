"""Keeps a virtual machine's balloon out of the figures.

Such a guest hands each free block of 2 MiB back to its host, and whoever touches it next waits for the host to find
memory again. A server that fills the page cache pays that for each byte, by chance, and up to five times its own cost.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_BLOCK = 2 << 20
# More than the stores take in one round. It wears off, as the page cache fills and the kernel compacts memory.
_MOST_BYTES = 8 << 30


@contextmanager
def held_off() -> Iterator[None]:
    """Touches the free memory, and frees it again but for one page in each block. Does nothing without a balloon."""
    if not any(Path("/sys/bus/virtio/drivers/virtio_balloon").glob("virtio*")):
        yield
        return
    size = min(os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE * 4 // 5, _MOST_BYTES) // _BLOCK * _BLOCK
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        # Or the kernel would fill the blocks up again.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(0, size, mmap.PAGESIZE):
            memory[page] = 1
        for block in range(0, size, _BLOCK):
            memory.madvise(mmap.MADV_DONTNEED, block + mmap.PAGESIZE, _BLOCK - mmap.PAGESIZE)
        yield
