# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: writes 8 KiB to a disk with O_DIRECT, and reads it back, from unaligned memory.

Only a request with several DMA segments shows whether bounce buffers keep their page offsets. One
unaligned buffer has several only if its pages happen not to be physically adjacent. The buffers
here start 512 bytes into a page and end in the same page, so they can never form one segment.
They are also too long for nvme-rdma to send inline.

Prints "intact", "corrupt", or the name of the errno.
"""

import errno
import mmap
import os
import random
import sys

SIZE, OFFSET = 8192, 512


def wrapped(memory: mmap.mmap) -> list[memoryview]:
    return [memoryview(memory)[OFFSET:], memoryview(memory)[:OFFSET]]


def main() -> None:
    disk = os.open(sys.argv[1], os.O_RDWR | os.O_DIRECT)
    source, unaligned, aligned = (mmap.mmap(-1, SIZE) for _ in range(3))
    source[:] = random.Random(1).randbytes(SIZE)
    try:
        os.pwritev(disk, wrapped(source), 0)
        os.preadv(disk, wrapped(unaligned), 0)
    except OSError as error:
        print(errno.errorcode[error.errno or 0])
        return
    # An aligned read shows an error that the unaligned write and read would both make.
    os.preadv(disk, [aligned], 0)
    intact = unaligned[:] == source[:] and aligned[:] == b"".join(wrapped(source))
    print("intact" if intact else "corrupt")


if __name__ == "__main__":
    main()
