#!/bin/sh
# Imports a stand-in for the official postgres image, made from the host's Postgres. Like that image, it makes its
# cluster at the first start, from POSTGRES_USER and POSTGRES_PASSWORD, and asks for the password over TCP.
#
#   postgres-image.sh ENGINE TAG
set -eu
engine=$1 tag=$2
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cd "$root"

pg=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
mkdir -p bin etc var/lib/postgresql/data
mkdir -m 1777 tmp
cp "$(command -v busybox)" bin
for applet in sh chown su; do ln -s busybox "bin/$applet"; done
set -- "$pg/postgres" "$pg/initdb" "$pg/pg_isready"
cp -R --parents "$@" "$pg/../lib/plpgsql.so" "$pg/../lib/dict_snowball.so" /usr/share/postgresql /usr/share/zoneinfo/UTC .
ldd "$@" | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -L -t .
printf 'root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n' >etc/passwd
printf 'root:x:0:\npostgres:x:999:\n' >etc/group

cat >start <<'END'
set -e
if [ "$USER" != postgres ]; then
    chown postgres: "$PGDATA"
    USER=postgres exec su -p postgres -c 'exec sh /start'
fi
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "${POSTGRES_PASSWORD:?}" >/tmp/password
    initdb --no-sync --no-locale -E UTF8 -A scram-sha-256 -U "$POSTGRES_USER" --pwfile /tmp/password
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -F postgres
fi
exec postgres -F -h '*' -k ''
END

chmod 755 .
tar -c . | docker --host "$engine" import -c "ENV PATH=$pg:/bin PGDATA=/var/lib/postgresql/data" \
    -c 'CMD ["sh", "/start"]' - "$tag"
