"""What the fake servers share."""

import selectors
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler


class QuietHandler(BaseHTTPRequestHandler):
    """It logs nothing, and lets a client hang up, as one does at its size cap or when a test kills it."""

    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()


def serve_in_background(server):
    """Serve until `server.shutdown()`, which takes effect at once. The thread sleeps where `serve_forever` polls."""
    woken, wake = socket.socketpair()

    def serve():
        with woken, selectors.DefaultSelector() as selector:
            selector.register(server, selectors.EVENT_READ)
            selector.register(woken, selectors.EVENT_READ)
            while all(key.fileobj is server for key, _ in selector.select()):
                server.handle_request()

    def shutdown():
        wake.close()
        thread.join()

    server.shutdown, server.timeout = shutdown, 0
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
