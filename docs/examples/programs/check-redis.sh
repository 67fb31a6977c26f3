#!/bin/sh
# Exits with 1 if Redis does not start on the folder $1, and with 3 if it has lost an increment.
# The server is left running: `crashsim run` ends it, and clears what lies beside the image.
cd "$1/.."
redis-server --dir "$1" --port 0 --unixsocket "$PWD/socket" --save "" --appendonly yes &
until n=$(redis-cli -s socket INCRBY n 0 2>&1) && [ "$n" -ge 0 ] 2>/dev/null; do
    kill -0 $! 2>/dev/null || exit 1
    sleep 0.01
done
acked=$(wc -l <"$PMWAL_ACKED")
[ "$n" -ge "$acked" ] || { echo "lost: $n after $acked increments"; exit 3; }
