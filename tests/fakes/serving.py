"""Run a `socketserver` server in a thread that sleeps until it has work, where `serve_forever` would poll."""

import selectors
import socket
import threading


def serve_in_background(server):
    """Serve until `server.shutdown()`, which takes effect at once."""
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
