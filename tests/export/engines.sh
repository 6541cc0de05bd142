#!/usr/bin/env bash
# Run the SQL tests on MySQL, ClickHouse (chdb) and Spark: bash tests/export/engines.sh [PYTEST OPTIONS]
#
# Needs uv and micromamba. MySQL and Java come from conda-forge, into a cache folder, and chdb and PySpark from PyPI.
# Every server listens on 127.0.0.1 alone, and is stopped at the end.
set -euo pipefail
cd "$(dirname "$0")/../.."

programs=${XDG_CACHE_HOME:-$HOME/.cache}/pltree/engines
scratch=$(mktemp -d)
server=

clean_up() {
    [ -z "$server" ] || { kill "$server" && wait "$server"; } || true
    rm -rf "$scratch"
}
trap clean_up EXIT

install_programs() {
    for tool in uv micromamba; do
        command -v $tool >/dev/null || { echo "Install $tool first." >&2; return 1; }
    done
    if [ ! -x "$programs/bin/mysqld" ] || [ ! -x "$programs/lib/jvm/bin/java" ]; then
        micromamba create --quiet --yes --prefix "$programs" --override-channels -c conda-forge mysql-server openjdk=21
    fi
    export JAVA_HOME=$programs/lib/jvm
    uv sync --quiet --locked --inexact --group engines
}

start_mysql() {
    local mysqld=("$programs/bin/mysqld" --no-defaults --user="$(id -un)" --datadir="$scratch/data") port password
    port=$(uv run python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    password=$(uv run python -c 'import secrets; print(secrets.token_hex())')
    printf '%s\n' "ALTER USER root@localhost IDENTIFIED BY '$password';" "CREATE DATABASE pltree;" >"$scratch/init.sql"
    "${mysqld[@]}" --initialize-insecure --log-error="$scratch/mysql.err" || { cat "$scratch/mysql.err" >&2; return 1; }
    "${mysqld[@]}" --bind-address=127.0.0.1 --port="$port" --mysqlx=OFF --socket="$scratch/socket" --skip-log-bin \
        --init-file="$scratch/init.sql" --log-error="$scratch/mysql.err" &
    server=$!
    local deadline=$((SECONDS + 120))
    until grep -q "ready for connections" "$scratch/mysql.err"; do
        kill -0 "$server" && [ "$SECONDS" -lt "$deadline" ] || { cat "$scratch/mysql.err" >&2; return 1; }
        sleep 0.2
    done
    export PLTREE_TEST_MYSQL="mysql://root:$password@127.0.0.1:$port/pltree"
}

install_programs
start_mysql
export PLTREE_TEST_CLICKHOUSE=1 PLTREE_TEST_SPARK=1
uv run pytest tests/export -k "mysql or clickhouse or spark" "$@"
