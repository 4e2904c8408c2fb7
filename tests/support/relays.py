"""A relay on loopback that counts what passes, and cuts the line as a failing network would."""

import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.waiting import wait_for


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.url = urlsplit(url).port, f"http://127.0.0.1:{self.server_address[1]}"
        self.passed = 0
        """Bytes, in both directions."""
        self.cuts = []
        """The counts at which every open connection is cut."""
        self.stays_down = self.is_down = False
        self.open, self.lock = set(), threading.Lock()

    def go_down(self):
        with self.lock:
            self.is_down = True
            _cut(*self.open)

    def count(self, size):
        with self.lock:
            self.passed += size
            if self.cuts and self.passed >= self.cuts[0]:
                self.cuts.pop(0)
                self.is_down = self.stays_down
                _cut(*self.open)


def _cut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.is_down:
            return
        with socket.create_connection(("127.0.0.1", self.server.port)) as far:
            ends = (self.request, far)
            with self.server.lock:
                self.server.open.update(ends)
            back = threading.Thread(target=self._pump, args=ends[::-1], daemon=True)
            back.start()
            self._pump(*ends)
            back.join()
            with self.server.lock:
                self.server.open.difference_update(ends)

    def _pump(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while block := source.recv(1 << 16):
                self.server.count(len(block))
                target.sendall(block)
        _cut(source, target)


@contextmanager
def relay_to(url):
    """`url` is a server on loopback."""
    with Relay(url) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


class SocketRelay(socketserver.ThreadingUnixStreamServer):
    """In front of an engine's socket. Like systemd, it makes a request wait until the engine is there."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, path, target):
        super().__init__(path, _SocketConnection)
        self.target, self.is_down, self.open = target, False, []
        self.flowing = threading.Event()
        self.flowing.set()

    def go_down(self):
        self.is_down = True
        _cut(*self.open)


class _SocketConnection(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.is_down:
            return
        with socket.socket(socket.AF_UNIX) as far:
            self.server.flowing.wait()
            wait_for(lambda: far.connect_ex(self.server.target) == 0, "the engine")
            self.server.open.append(far)
            threading.Thread(target=self._pump, args=(self.request, far), daemon=True).start()
            self._pump(far, self.request)

    def _pump(self, source, target):
        with suppress(OSError):
            while block := source.recv(1 << 16):
                self.server.flowing.wait()
                target.sendall(block)
        _cut(source, target)


@contextmanager
def relay_to_engine(engine):
    """Give its `server_address` to DOCKER_HOST. The engine itself is never disturbed."""
    with (
        tempfile.TemporaryDirectory() as private,
        SocketRelay(f"{private}/socket", engine.api._custom_adapter.socket_path) as relay,
    ):
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
