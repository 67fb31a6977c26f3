#!/bin/sh
# Exits with 1 if the database in the folder $1 is broken, and with 3 if it has lost a commit.
acked=$(wc -l <"$PMWAL_ACKED")
set -- $(sqlite3 "$1/x.db" "PRAGMA integrity_check; SELECT count(*) FROM t" 2>&1)
[ "$1" = ok ] && [ $# = 2 ] || { echo "broken: $*"; exit 1; }
[ "$2" -ge "$acked" ] || { echo "lost: $2 rows after $acked commits"; exit 3; }
