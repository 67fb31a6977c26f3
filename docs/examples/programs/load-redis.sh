#!/bin/sh
# Starts Redis on the folder $1, increments a counter ten times, and prints each reply.
set -e
socket=$(mktemp -u)
redis-server --dir "$1" --port 0 --unixsocket "$socket" --save "" \
    --appendonly yes --appendfsync always >&2 &
until redis-cli -s "$socket" GET n 2>&1 | grep -qx '[0-9]*'; do kill -0 $!; sleep 0.01; done
redis-cli -s "$socket" -r "${INCREMENTS:-10}" INCR n
redis-cli -s "$socket" SHUTDOWN
wait
