#!/bin/sh
# Exits with 1 if the cluster in the folder $1 is broken, and with 3 if it has lost a commit.
rm -f "$1/postmaster.pid"
query="SELECT concat_ws(' ', 'rows', count(*), count(DISTINCT id), sum(is_set::int)) FROM t"
# A backend on its own recovers as the server does, and starts sooner.
set -- $(echo "$query" | postgres --single -D "$1" -c fsync=off postgres | grep -o 'rows [0-9 ]*')
acked=$(wc -l <"$PMWAL_ACKED")
[ "$2 $3" = "200 200" ] || { echo "broken: ${2:-no} rows with ${3:-no} ids, of 200"; exit 1; }
[ "$4" -ge "$acked" ] || { echo "lost: $4 rows are set after $acked commits"; exit 3; }
