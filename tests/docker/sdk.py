"""Uses Docker's SDK as any project would. The arguments are containers that are not this workspace's."""

import sys

import docker

client = docker.from_env()
own = client.containers.run("@IMAGE", ["sh", "-c", "trap exit TERM; sleep 1000 & wait"], detach=True, name="@ID-sdk")
assert own.exec_run("echo hello").output == b"hello\n"
network = client.networks.create("@ID-net")
own.stop()
client.containers.get("@ID-sdk").remove(v=True)
network.remove()
assert not client.containers.list(all=True, filters={"name": "@ID-sdk"})

for other in sys.argv[1:]:
    try:
        client.containers.get(other).remove(force=True)
    except docker.errors.APIError as error:
        print(error.status_code, error.explanation.splitlines()[0])
