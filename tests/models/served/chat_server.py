"""A server on loopback that speaks OpenAI's chat protocol, and misbehaves on request."""

import base64
import io
import json
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

PATIENCE = 120  # seconds, after which a test that waits in vain fails
DROP = object()  # in place of a response: the connection is closed


@dataclass
class Response:
    body: object  # text, or what becomes JSON
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict  # with names in lower case
    body: dict
    attempt: int  # how often the same messages have come before

    @property
    def prompt(self):
        return self.body["messages"][0]["content"][-1]["text"]

    @property
    def question(self):
        return self.prompt.partition("\n")[0]

    @property
    def image_url(self):
        return self.body["messages"][0]["content"][0]["image_url"]["url"]

    @property
    def image(self):
        return Image.open(io.BytesIO(base64.b64decode(self.image_url.partition(",")[2])))


def reply(content, finish_reason="stop", model="served-v1", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    return Response({"model": model, "choices": [choice | {"finish_reason": finish_reason}]})


def error(status, message="No.", **headers):
    return Response({"error": {"message": message}}, status, headers)


def checksum_reply(request):
    """An answer that depends on both the question and the image."""
    return reply(str(zlib.crc32(json.dumps(request.body["messages"]).encode())))


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond = checksum_reply
        self.requests = []
        self.open_requests = 0
        self.most_open_requests = 0
        self.changed = threading.Condition()
        self.closed = threading.Event()

    def hang(self):
        """Give no response while the test lasts."""
        self.closed.wait(PATIENCE)
        return DROP

    def wait_for_requests(self, count):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.requests) >= count, PATIENCE)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.changed:
            attempt = sum(earlier.body["messages"] == body["messages"] for earlier in server.requests)
            request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body, attempt)
            server.requests.append(request)
            server.open_requests += 1
            server.most_open_requests = max(server.most_open_requests, server.open_requests)
            server.changed.notify_all()
        is_known = self.path.partition("?")[0] == "/v1/chat/completions"
        response = server.respond(request) if is_known else Response({"detail": "Not Found"}, 404)
        with server.changed:
            server.open_requests -= 1
        if response is not DROP:
            with suppress(ConnectionError):
                self._send(response)

    def _send(self, response):
        is_text = isinstance(response.body, str)
        content = (response.body if is_text else json.dumps(response.body)).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "text/html" if is_text else "application/json", "Content-Length": len(content)}
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
