"""ask.py PORT NAME...: asks each workspace's gRPC server who it is, a few times on one connection."""

import sys

import grpc

port, *names = sys.argv[1:]
for name in names:
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.default_authority", f"{name}.localhost:{port}")]) as channel:
        # The channel is ready only once it has the server's SETTINGS, and it has sent no request by then.
        grpc.channel_ready_future(channel).result(30)
        ask = channel.unary_unary("/Who/Ask")
        print(*{ask(bytes(size), timeout=30)[2:].decode() for size in (0, 3_000_000, 0)})
