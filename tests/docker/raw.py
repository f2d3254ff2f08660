"""Sends stdin to the socket on one connection, and prints the status of each response."""

import re
import socket
import sys

connection = socket.socket(socket.AF_UNIX)
connection.connect("/var/run/docker.sock")
try:
    connection.sendall(sys.stdin.buffer.read())
    connection.sendall(b"GET /_ping HTTP/1.1\r\nHost: d\r\nConnection: close\r\n\r\n")
except OSError:
    pass
answers = b""
try:
    while piece := connection.recv(65536):
        answers += piece
except ConnectionResetError:
    pass
print(*[status.decode() for status in re.findall(rb"HTTP/1\.[01] (\d+)", answers)])
