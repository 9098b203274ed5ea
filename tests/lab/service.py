"""The one program that the lab's apps run. Its environment says what it calls.

It uses bare sockets, because importing `http.server` costs more than all the rest of a pod's start.
"""

import _thread
import os
import socket
import sys
import time

env = os.environ
state = {"wedged": False}


class CallFailed(Exception):
    pass


def log(level, text):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    os.write(1, f"{stamp} {level} {text}\n".encode())


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host.encode(), int(port)), timeout=4)


def get(url):
    address, _, path = url.removeprefix("http://").partition("/")
    try:
        with connect(address) as peer:
            peer.sendall(f"GET /{path} HTTP/1.0\r\n\r\n".encode())
            status = peer.makefile("rb").read().split(b"\r\n")[0].decode()[9:]
    except OSError as error:
        raise CallFailed(f"request to {url} failed: {error}") from None
    if not status.startswith("200"):
        raise CallFailed(f"request to {url} failed: HTTP {status or 'connection closed'}")


def store(*commands):
    """Runs commands on Redis and returns the first line of the last reply."""
    address = f"{env['REDIS_HOST']}:{env['REDIS_PORT']}"
    login = [f"AUTH {env['REDIS_PASSWORD']}"] if "REDIS_PASSWORD" in env else []
    try:
        with connect(address) as peer:
            replies = peer.makefile("rb")
            for command in [*login, *commands]:
                peer.sendall(f"{command}\r\n".encode())
                reply = replies.readline().decode().strip() or "-connection closed"
                if reply.startswith("-"):
                    raise OSError(reply[1:])
    except OSError as error:
        raise CallFailed(f"command on {address} failed: {error}") from None
    return reply


def handle():
    if state["wedged"]:
        raise CallFailed("timed out waiting for a free thread (0 of 8 idle)")
    for url in upstreams:
        get(url)
    if "QUEUE" in env:
        if store(f"RPUSH {env['QUEUE']} job", "BLPOP results 3") == "*-1":
            store(f"DEL {env['QUEUE']}")
            raise CallFailed("job was not picked up within 3 s")
    elif "REDIS_HOST" in env:
        store("INCR visits")


def respond(path):
    if path == "/debug/exit":
        os._exit(137)
    if path == "/debug/wedge":
        state["wedged"] = True
        return "200 OK"
    if path == "/healthz":
        return "503 Service Unavailable" if state["wedged"] else "200 OK"
    if path != "/":
        return "404 Not Found"
    try:
        handle()
    except CallFailed as error:
        log("ERROR", f"GET / 502: {error}")
        return "502 Bad Gateway"
    log("INFO", "GET / 200")
    return "200 OK"


def answer(client):
    with client:
        request = client.recv(8192).split()
        if request:
            path = request[1].decode().partition("?")[0] if request[0] == b"GET" else None
            status = respond(path) if path else "400 Bad Request"
            client.sendall(f"HTTP/1.0 {status}\r\nContent-Length: 3\r\n\r\n{status[:3]}".encode())


def act_as_visitors(pause):
    while True:
        time.sleep(pause)
        respond("/")


def serve():
    server = socket.create_server(("", int(env["PORT"])))
    log("INFO", f"listening on :{env['PORT']}")
    if "VISIT_EVERY" in env:
        _thread.start_new_thread(act_as_visitors, (float(env["VISIT_EVERY"]),))
    while True:
        _thread.start_new_thread(answer, (server.accept()[0],))


def work():
    while True:
        try:
            if store(f"BLPOP {env['QUEUE']} 2") != "*-1":
                store("RPUSH results done", "EXPIRE results 1")
                log("INFO", "job done")
        except CallFailed as error:
            log("ERROR", error)
            time.sleep(2)


if __name__ == "__main__":
    log("INFO", f"starting with {int(env.get('THREADS', '8'))} threads")
    cache = b"x" * (int(env.get("CACHE_MB", "0")) << 20)
    upstreams = [value for name, value in env.items() if name.endswith("_URL")]
    if "ROUTES_FILE" in env:
        with open(env["ROUTES_FILE"]) as routes:  # noqa: PTH123
            upstreams += routes.read().split()
    {"serve": serve, "work": work}[sys.argv[1]]()
