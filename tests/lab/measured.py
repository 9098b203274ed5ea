"""A server that times its own requests for Prometheus, and that can be made slow or busy."""

import _thread
import os
import socket
import time

BOUNDS = (25, 100, 250, 500, 1000, 2500, 10_000, "+Inf")  # milliseconds
HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n"
counts = dict.fromkeys(BOUNDS, 0)
state = {"delay": 0}


def ask(address, request):
    host, port = address.split(":")
    with socket.create_connection((host.encode(), int(port)), timeout=20) as peer:
        peer.sendall(request)
        peer.recv(1024)


def work():
    start = time.monotonic()
    time.sleep(state["delay"])
    if "API_ADDR" in os.environ:
        ask(os.environ["API_ADDR"], b"GET / HTTP/1.0\r\n\r\n")
    if "STORE_ADDR" in os.environ:
        ask(os.environ["STORE_ADDR"], b"INCR visits\r\n")
    taken = 1000 * (time.monotonic() - start)
    for bound in BOUNDS:
        counts[bound] += taken <= float(bound)


def burn():
    while True:
        pass


def metrics():
    buckets = (f'call_milliseconds_bucket{{le="{le}"}} {count}\n' for le, count in counts.items())
    return f'{"".join(buckets)}calls_total{{status="200"}} {counts["+Inf"]}\n'


def answer(client):
    with client:
        path = b"".join(client.recv(8192).split()[1:2]).partition(b"?")[0]
        if path == b"/":
            work()
        elif path == b"/slow":
            state["delay"] = 2
        elif path == b"/burn":
            _thread.start_new_thread(burn, ())
        if path:
            client.sendall(HEAD + metrics().encode())


def visit():
    while True:
        time.sleep(1)
        _thread.start_new_thread(work, ())


if __name__ == "__main__":
    server = socket.create_server(("", 8080))
    _thread.start_new_thread(visit, ())
    while True:
        _thread.start_new_thread(answer, (server.accept()[0],))
