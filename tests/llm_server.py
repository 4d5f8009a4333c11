"""A chat completions server on loopback whose replies a test scripts."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"content": content, **message},
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 1}
    return 200, {"model": "scripted-1", "choices": [choice], "usage": usage}


def failure(status, code, message="no", **headers):
    return status, {"error": {"code": code, "type": code, "message": message}}, headers


def token_bucket(per_second, burst):
    """A script that limits the rate, and says when its next token is due, as OpenAI does."""
    tokens, counted = burst, time.monotonic()

    def script(_):
        nonlocal tokens, counted
        now = time.monotonic()
        tokens, counted = min(burst, tokens + (now - counted) * per_second), now
        if tokens < 1:
            due = f"{(1 - tokens) / per_second * 1000:.0f}"
            return failure(429, "rate_limit_exceeded", **{"retry-after-ms": due})
        tokens -= 1
        return completion("yes")

    return script


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.headers.append(dict(self.headers))
            server.under_way += 1
            server.most_at_once = max(server.most_at_once, server.under_way)
            status, reply, *headers = server.script(json.loads(body["messages"][-1]["content"]))
        time.sleep(server.delay)
        with server.lock:
            server.under_way -= 1
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | dict(*headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted_server(script=lambda question: completion("yes")):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.lock, server.delay = script, Lock(), 0
        server.requests, server.headers, server.under_way, server.most_at_once = [], [], 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
