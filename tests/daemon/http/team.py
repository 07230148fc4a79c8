"""Members, and their requests to the daemon's port."""

import http.client
import json
from contextlib import closing

from deep_worker.client.transport import PROTOCOL, PROTOCOL_HEADER


class Team:
    def __init__(self, world):
        self._world = world
        self.port = world.client.post("/internal/port", {"port": 0})["port"]

    def add(self, name, role, agents=None):
        return self._world.client.post("/internal/members", {"name": name, "role": role, "agents": agents})["token"]

    def sign_in(self, token):
        return self.json(None, "POST", "/web/member-sign-in", {"token": token})["session"]

    def owners_token(self):
        return (self._world.home.run / "token").read_text()

    def owners_session(self):
        code = self._world.client.post("/internal/web-link")["url"].partition("#code=")[2]
        return self.json(None, "POST", "/web/sign-in", {"code": code})["session"]

    def begin(self, key, method, path, body=None, headers=None):
        """Send a request, and return its connection."""
        given = {"content-type": "application/json", PROTOCOL_HEADER: str(PROTOCOL)} | (headers or {})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(method, path, body, given | ({"authorization": f"Bearer {key}"} if key else {}))
        return connection

    def call(self, key, method, path, body=None, headers=None):
        """Return the status and the text. A stream is not read."""
        with closing(self.begin(key, method, path, body, headers)) as connection:
            response = connection.getresponse()
            is_stream = "event-stream" in response.headers.get("content-type", "")
            return response.status, "" if is_stream else response.read().decode()

    def json(self, key, method, path, body=None, headers=None):
        status, text = self.call(key, method, path, None if body is None else json.dumps(body), headers)
        assert status < 300, text
        return json.loads(text)

    def stream(self, key, path):
        """Return an iterator over a stream's events, which ends with the stream."""

        def events(connection, response):
            with closing(connection):
                yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: "))

        response = (connection := self.begin(key, "GET", path)).getresponse()
        assert response.status == 200, response.read()
        return events(connection, response)
