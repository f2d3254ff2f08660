"""Stands in for Testcontainers' reaper: it is given labels, and removes their containers when its client leaves."""

import socket

import docker

client, server = docker.from_env(), socket.create_server(("", 8080))
client.ping()
print("reaper Started!", flush=True)
label = ""
while not label:
    connection = server.accept()[0]
    label = connection.makefile().readline().strip().removeprefix("label=")
print("reaping", label, flush=True)
connection.recv(1)
for container in client.containers.list(all=True, filters={"label": label}):
    container.remove(force=True)
