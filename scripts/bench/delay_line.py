"""Gives each packet that is routed to a TUN device back to the kernel after a delay. scripts/with-delay runs it.

It stands in for netem, which many kernels lack. vde's wirefilter takes only small packets, and carries about a quarter
as much, which is less than a cluster replicates.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

# From linux/if_tun.h.
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
LARGEST_PACKET = 65535


def carry(device: str, delay_seconds: float) -> None:
    tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
    # TCP's windows bound what is in flight.
    in_flight: deque[tuple[float, bytes]] = deque()
    while True:
        select.select([tun], [], [], max(0.0, in_flight[0][0] - time.monotonic()) if in_flight else None)
        with suppress(BlockingIOError):
            while True:
                packet = os.read(tun, LARGEST_PACKET)
                in_flight.append((time.monotonic() + delay_seconds, packet))
        while in_flight and in_flight[0][0] <= time.monotonic():
            os.write(tun, in_flight.popleft()[1])


if __name__ == "__main__":
    carry(sys.argv[1], float(sys.argv[2]) / 1000)
