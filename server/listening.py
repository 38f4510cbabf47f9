"""Taking a loopback port, and saying where it is."""

import os
import secrets
import socket
from pathlib import Path

from redraft.ledger.home import Address, this_build
from redraft.ledger.processes import ProcessId


def listen(address_file: Path) -> tuple[socket.socket, Address]:
    """Keeps the last server's secret, and its port if that is free, so that printed links go on working."""
    last = Address.read(address_file)
    try:
        listener = socket.create_server(("127.0.0.1", last.port if last else 0), backlog=1024)
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    # Accepted connections inherit it. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = Address(
        port=listener.getsockname()[1],
        secret=last.secret if last else secrets.token_hex(24),
        process=ProcessId.of(os.getpid()),
        build=this_build(),
    )
    address.write(address_file)
    return listener, address
