"""Writes to Postgres, Redis and SQLite, and checks a copy of their volumes by its data.

The volumes are at /data, /redis and /sqlite. The load adds one to a counter in each database in turn, so in a copy from
one moment no counter is behind a later one, and the first is at most one ahead of the last.
"""

import json
import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import time

ROWS = 4000
PSQL = ["psql", "-qAtX", "-v", "ON_ERROR_STOP=1"]
os.environ.update(PGHOST="/data", PGUSER="app", PGDATABASE="postgres")


def sql(query):
    return subprocess.run([*PSQL, "-c", query], check=True, capture_output=True, text=True).stdout.strip()


def redis(*commands):
    """Returns the last line of the answers."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("/redis/socket")
        connection.sendall("".join(f"{command}\r\n" for command in [*commands, "ECHO end"]).encode())
        lines = []
        for line in connection.makefile():
            if line == "end\n":
                return lines[-2]
            assert not line.startswith("-"), line
            lines.append(line.strip())
    raise ConnectionError("Redis has gone")


def open_sqlite():
    return sqlite3.connect("/sqlite/ledger.db", isolation_level=None, timeout=60)


def await_answer(ask, server=None):
    while not server or server.poll() is None:
        try:
            return ask()
        except (OSError, AssertionError, subprocess.CalledProcessError):
            time.sleep(0.02)
    raise RuntimeError(f"{server.args[0]} did not start")


def prepare():
    await_answer(lambda: sql("select 1"))
    await_answer(lambda: redis("PING"))
    subprocess.run(["pgbench", "-iq"], check=True)
    sql("create extension amcheck; create table counter as select 0 as n; checkpoint")
    redis("MSET counter 0 twin 0")
    open_sqlite().executescript(f"""
        pragma journal_mode = wal;
        create table counter as select 0 as n;
        create table ledger (id integer primary key, amount integer, filler blob);
        create index by_amount on ledger (amount);
        with recursive ids(id) as (select 1 union all select id + 1 from ids where id < {ROWS})
        insert into ledger select id, 0, zeroblob(500) from ids""")


def load():
    postgres = subprocess.Popen(PSQL, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
    ledger = open_sqlite()
    ledger.executescript("pragma synchronous = off; pragma wal_autocheckpoint = 50")
    while True:
        print("update counter set n = n + 1 returning n;", file=postgres.stdin)
        number = int(postgres.stdout.readline())
        # The filler makes Redis rewrite its file often.
        redis("MULTI", "INCR counter", f"SET filler {'x' * 500}", "INCR twin", "EXEC")
        amount, (one, other) = random.randrange(10**12), random.sample(range(1, ROWS + 1), 2)
        ledger.executescript(f"""begin;
            update ledger set amount = amount + {amount} where id = {one};
            update ledger set amount = amount - {amount} where id = {other};
            update counter set n = {number}; commit""")
        time.sleep(0.005)


def advance():
    """Returns when all three databases have taken more writes, and Postgres has put its own in its tables' files."""
    for query, more in [("select n from counter", 100), ("select count(*) from pgbench_history", 100)]:
        goal = int(sql(query)) + more
        while int(sql(query)) < goal:
            time.sleep(0.1)
    sql("checkpoint")


def tear():
    """Copies the volumes to /copy with no pause, as a slow program would that reads each file's second half later."""

    def copy_from(share, source, copy):
        with open(source, "rb") as old, open(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as new:
            new.seek(old.seek(int(os.fstat(old.fileno()).st_size * share) // 8192 * 8192))
            shutil.copyfileobj(old, new)

    for share in [0, 0.5]:
        for directory, _, names in (found for top in ["/data", "/redis", "/sqlite"] for found in os.walk(top)):
            os.makedirs(f"/copy{directory}", 0o700, exist_ok=True)
            for path in (f"{directory}/{name}" for name in names):
                if os.path.isfile(path) and (share == 0 or os.path.exists(f"/copy{path}")):
                    try:
                        copy_from(share, path, f"/copy{path}")
                    except FileNotFoundError:
                        pass
        if share == 0:
            advance()


def check_postgres():
    # The source's server was the first process of its container, as this one is, so Postgres takes over its lock files.
    server = subprocess.Popen(["postgres", "-D", "/data", "-k", "/data", "-h", "", "-F"], stdout=sys.stderr)
    await_answer(lambda: sql("select 1"), server)
    columns = [("abalance", "accounts"), ("tbalance", "tellers"), ("bbalance", "branches"), ("delta", "history")]
    sums = sql("select " + ", ".join(f"(select sum({column}) from pgbench_{table})" for column, table in columns))
    assert len(set(sums.split("|"))) == 1, f"pgbench's sums are {sums}"
    assert sql("select count(*) from pgbench_accounts") == "100000"
    subprocess.run(["pg_amcheck", "--heapallindexed", "--schema=public"], check=True, stdout=sys.stderr)
    return {"postgres": int(sql("select n from counter")), "pgbench": int(sql("select count(*) from pgbench_history"))}


def check_redis():
    options = ["--dir", "/redis", "--appendonly", "yes", "--port", "0", "--unixsocket", "/redis/socket"]
    await_answer(lambda: redis("PING"), subprocess.Popen(["redis-server", *options], stdout=sys.stderr))
    assert redis("GET counter") == redis("GET twin")
    return {"redis": int(redis("GET counter"))}


def check_sqlite():
    ledger = open_sqlite()
    assert ledger.execute("pragma journal_mode").fetchall() == [("wal",)]
    assert ledger.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert ledger.execute("select count(*), sum(amount) from ledger not indexed").fetchall() == [(ROWS, 0)]
    return {"sqlite": ledger.execute("select n from counter").fetchone()[0]}


def check():
    """Prints the counters, and the names of the checks that have failed."""
    counters, failed = {}, []
    for name, check_one in [("postgres", check_postgres), ("redis", check_redis), ("sqlite", check_sqlite)]:
        try:
            counters.update(check_one())
        except Exception as error:
            print(f"{name}: {error!r}", file=sys.stderr)
            failed.append(name)
    if not failed and not counters["postgres"] >= counters["redis"] >= counters["sqlite"] >= counters["postgres"] - 1:
        failed.append("one moment")
    print(json.dumps({"failed": failed, **counters}))


{task.__name__: task for task in [prepare, load, advance, tear, check]}[sys.argv[1]]()
