"""Finds the TCP ports on which some processes listen, on Linux."""

from __future__ import annotations

import contextlib
import os
from typing import Iterable

from .system import read_text

_LISTENING = "0A"


def listening_sockets() -> list[tuple[int, bool, str]]:
    """Returns the port, whether only IPv6 reaches it, and the inode of each listening socket."""
    sockets = []
    for table in ("tcp6", "tcp"):
        for line in read_text(f"/proc/net/{table}").splitlines()[1:]:
            _, local, _, state, *rest = line.split()
            if state == _LISTENING:
                address, port = local.split(":")
                # Java listens on an IPv4 address through an IPv6 socket.
                is_ipv6 = table == "tcp6" and address[16:24] not in ("FFFF0000", "0000FFFF")
                sockets.append((int(port, 16), is_ipv6, rest[5]))
    return sockets


def socket_inodes(pids: Iterable[int]) -> set[str]:
    """Returns the inodes of the sockets that the processes have open."""
    links = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    links.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return {link[len("socket:[") : -1] for link in links if link.startswith("socket:[")}
