"""Sends requests to one of a sandbox's ports from many connections at once, until it is killed.

Run as a program with the server's URL and the port's host name, it prints a line once it has had an answer.
"""

import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

CONNECTIONS = 64


def _send_requests(url: str, host: str, has_answer: threading.Event) -> None:
    client = HTTPConnection(urlsplit(url).netloc)
    try:
        while True:
            client.request("GET", "/asset", headers={"Host": host})
            client.getresponse().read()
            has_answer.set()
    finally:
        has_answer.set()


def _flood(url: str, host: str) -> None:
    has_answer = threading.Event()
    threads = [threading.Thread(target=_send_requests, args=(url, host, has_answer)) for _ in range(CONNECTIONS)]
    for thread in threads:
        thread.start()
    has_answer.wait()
    print("flooding" if all(thread.is_alive() for thread in threads) else "", flush=True)


if __name__ == "__main__":
    _flood(*sys.argv[1:])
