# The servers are reached through sockets in their volumes, so the stack needs no network.
name: "{ID}"
x-service: &service
  image: "{DATABASES}"
  user: postgres
  network_mode: none
  stop_signal: SIGKILL
services:
  db:
    <<: *service
    # So little room for the log makes Postgres write to its tables' files all the time.
    command: [postgres, -D, /data, -k, /data, -h, "", -F, -c, max_wal_size=4MB, -c, min_wal_size=2MB, -c, shared_buffers=8MB]
    volumes: ["data:/data"]
  redis:
    <<: *service
    command: [redis-server, --dir, /redis, --appendonly, "yes", --appendfsync, "no", --auto-aof-rewrite-min-size, 64kb,
      --save, "", --port, "0", --unixsocket, /redis/socket]
    volumes: ["redis:/redis"]
  app:
    <<: *service
    command: [python3, /databases.py, "${TASK:-load}"]
    volumes: ["data:/data", "redis:/redis", "sqlite:/sqlite", "./databases.py:/databases.py:ro"]
  # It cannot write to a volume, and so is never paused.
  pgbench:
    <<: *service
    command: [pgbench, -h, /data, -U, app, --no-vacuum, --client=4, --rate=200, --time=3600, postgres]
    volumes: ["data:/data:ro"]
volumes:
  data:
  redis:
  sqlite:
