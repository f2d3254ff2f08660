"""engine_client.py SOCKET METHOD TARGET: sends one request, and prints the status and the body as it comes."""

import http.client
import socket
import sys

path, method, target = sys.argv[1:]
connection = http.client.HTTPConnection("engine")
connection.sock = socket.socket(socket.AF_UNIX)
connection.sock.connect(path)
connection.request(method, target)
response = connection.getresponse()
print(response.status, end=" ", flush=True)
for line in response:
    print(line.decode(), end="", flush=True)
