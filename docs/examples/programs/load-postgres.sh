#!/bin/sh
# Starts PostgreSQL on the folder $1 with the options that follow, commits ten transactions, prints
# a line after each, and stops it. Each sets one of the 200 rows of t, which fill part of one page.
set -e
folder=$1 && shift
sockets=$(mktemp -d)
trap 'rm -r "$sockets"' EXIT
pg_ctl start -sw -D "$folder" -o "-k $sockets -c listen_addresses= $*" >&2
for n in 1 2 3 4 5 6 7 8 9 10; do
    echo "UPDATE t SET is_set = true WHERE id = $n;"
done | psql -X -v ON_ERROR_STOP=1 -h "$sockets" postgres
pg_ctl stop -sw -D "$folder" >&2
