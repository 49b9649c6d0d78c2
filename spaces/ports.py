"""Binding the socket that an app is served on."""

import socket

from mugen_story.errors import MugenStoryError, check_count

LOOPBACK = "127.0.0.1"


def create_listener(host: str, port: int) -> socket.socket:
    """Bind a TCP socket and listen on it.

    Args:
        host: A host name, or an IPv4 or IPv6 address.
        port: From 0 to 65535. 0 selects any free port.

    Returns:
        The listening socket.

    Raises:
        MugenStoryError: If `port` is out of range, or the address cannot be bound.
    """
    check_count("The port", port, 0, 65_535)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise MugenStoryError(f"Cannot serve on {host}:{port} ({cause}). Choose another --port or --host.") from None
