"""Uses Testcontainers as any project would, with nothing adapted to dual."""

import urllib.request

from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network

with Network() as network:
    server = DockerContainer("@IMAGE").with_command("httpd -f -p 8000 -h /etc").with_exposed_ports(8000)
    with server.with_network(network):
        server.exec("sh -c 'until wget -qO- localhost:8000/passwd; do sleep .1; done'")
        url = f"http://{server.get_container_host_ip()}:{server.get_exposed_port(8000)}/passwd"
        print(urllib.request.urlopen(url).read().decode().split(":")[0])
