"""The socket whose closing tells the node that all work of a stream has stopped."""

import logging
import socket

from . import _messages

log = logging.getLogger("electd")


def attach(offer: _messages.Lifeline) -> int | None:
    """Returns a bare descriptor, or `None` if the node's socket is out of reach.

    The interpreter would close a socket object as it shuts down, while daemon threads still work.
    """
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as lifeline:
            # It is on this machine, so it connects at once or not at all.
            lifeline.setblocking(False)
            lifeline.connect("\0" + offer.socket)
            # If this fails the node lacks the token, and the close means nothing to it.
            lifeline.sendall(offer.token, socket.MSG_NOSIGNAL)
            return lifeline.detach()
    except (OSError, AttributeError) as error:
        log.warning("no lifeline, so a failover after a crash takes a lease: %s", error)
        return None
