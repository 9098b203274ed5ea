"""The library's front end. It takes flags, reads a mounted Secret and logs JSON."""

import json
import socket
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

flags = dict(word.removeprefix("--").split("=", 1) for word in sys.argv[1:])


def log(level, message, **fields):
    print(json.dumps({"ts": time.time(), "level": level, "msg": message, **fields}), flush=True)


def list_books():
    urllib.request.urlopen(flags["catalog"], timeout=3).close()


def save_session():
    host, port = flags["sessions"].split(":")
    password = Path("/etc/sessions/password").read_text()
    with socket.create_connection((host, int(port)), timeout=3) as peer:
        replies = peer.makefile("rb")
        for command in (f"AUTH {password}", "SET session 1"):
            peer.sendall(f"{command}\r\n".encode())
            if (reply := replies.readline().decode().strip()) != "+OK":
                raise OSError(reply.lstrip("-") or "connection closed")


def render_page():
    for step in (list_books, save_session):
        try:
            step()
        except OSError as error:
            log("error", "page failed", step=step.__name__, error=str(error))
            return 500
    log("info", "page served")
    return 200


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/livez" else render_page())
        self.end_headers()

    def log_message(self, *_):
        pass


def act_as_visitors():
    while True:
        time.sleep(2)
        render_page()


if __name__ == "__main__":
    Path("/tmp/storefront.pid").write_text("1")
    time.sleep(float(flags["warm-up"]))
    threading.Thread(target=act_as_visitors, daemon=True).start()
    log("info", "started")
    ThreadingHTTPServer(("", 3000), Handler).serve_forever()
