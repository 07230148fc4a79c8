"""The routes by which the dashboard writes to a thread."""

from deep_worker.daemon.http.routing import Routes

routes = Routes()
