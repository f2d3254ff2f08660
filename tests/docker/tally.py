"""tally.py COUNT ADDRESS...: asks each server whose it is, on COUNT new connections, and prints how often it got each answer.

An address is `http://HOST:PORT/PATH`, `postgres://HOST:PORT` or `udp://HOST:PORT`.
"""

import collections
import socket
import struct
import sys
import urllib.parse
import urllib.request


def message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


def ask_postgres(address):
    with socket.create_connection(address, 10) as connection, connection.makefile("rb") as replies:
        connection.sendall(message(b"", b"\0\3\0\0user\0app\0database\0postgres\0\0") + message(b"Q", b"show cluster_name\0"))
        while kind := replies.read(1):
            body = replies.read(struct.unpack("!I", replies.read(4))[0] - 4)
            if kind == b"D":
                return body[6:]
    raise ConnectionResetError


def ask_udp(address):
    with socket.socket(type=socket.SOCK_DGRAM) as connection:
        connection.settimeout(1)
        connection.connect(address)
        connection.send(b"?")
        return connection.recv(100)


def ask(url):
    parts = urllib.parse.urlsplit(url)
    try:
        if parts.scheme == "http":
            return urllib.request.urlopen(url, timeout=10).read().decode().strip()
        return (ask_udp if parts.scheme == "udp" else ask_postgres)((parts.hostname, parts.port)).decode().strip()
    except OSError:
        return "failed"


answers = collections.Counter(ask(url) for url in sys.argv[2:] for _ in range(int(sys.argv[1])))
print(*[f"{answer}={count}" for answer, count in sorted(answers.items())])
