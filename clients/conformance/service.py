"""A TCP proxy that acts as a Kubernetes Service does: a connection stays with its first target."""

import selectors
import socket
import threading
from contextlib import suppress


class Service:
    def __init__(self, target: str) -> None:
        self.target: str | None = target
        """Where new connections go. Without one, they are closed."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()
        self._selector.close()

    def _serve(self) -> None:
        while not self._is_closed:
            for key, _ in self._selector.select(0.1):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.fileobj.fileno() >= 0:
                    self._copy(key.fileobj, key.data)

    def _accept(self) -> None:
        near, far = self._listener.accept()[0], None
        if target := self.target:
            host, port = target.split(":")
            with suppress(OSError):
                far = socket.create_connection((host, int(port)), timeout=10)
        if far is None:
            near.close()
            return
        for one, other in (near, far), (far, near):
            one.settimeout(10)
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(one, selectors.EVENT_READ, other)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            if data := source.recv(65536):
                sink.sendall(data)
                return
        for end in source, sink:
            self._selector.unregister(end)
            end.close()
