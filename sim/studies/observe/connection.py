"""A read-only session on the user's server. No message from here repeats a password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from sim.common.errors import InputError

Session = psycopg.Connection[dict[str, Any]]

_DEFAULTS = {"connect_timeout": "10", "fallback_application_name": "pmwal observe"}
#: The search path keeps a user's object from standing in for a view or a function of the catalog.
#: Without an encoding, a SQL_ASCII database answers in bytes.
_SESSION = (
    "SET default_transaction_read_only = on; SET search_path = pg_catalog; "
    "SET statement_timeout = '30s'; SET client_encoding = 'UTF8'"
)
_MALFORMED = (
    'CONNINFO cannot be read. Expected a name of a database, "host=HOST dbname=DB user=USER" or '
    "postgresql://USER@HOST/DB. It is not repeated here, since it may hold a password: that is "
    "best kept in ~/.pgpass. In a URI, write @ and / in a password as %40 and %2F."
)


@contextmanager
def connect(conninfo: str) -> Iterator[Session]:
    """Any error of the database, now or while the session is used, becomes an `InputError`."""
    options = _options(conninfo)
    doing = "cannot connect to PostgreSQL"
    try:
        with psycopg.connect(**options, autocommit=True, row_factory=dict_row) as session:
            doing = "could not go on watching PostgreSQL"
            session.execute(_SESSION)
            yield session
    except psycopg.Error as error:
        cause = " ".join(str(error).split())
        for secret in (value for key, value in options.items() if "password" in key and value):
            # As a whole word, so that a short password is not spelled out by the gaps it leaves.
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
        raise InputError(f"{doing}: {cause}") from None


def _options(conninfo: str) -> dict[str, Any]:
    if re.fullmatch(r"[\w.-]+", conninfo):
        return {**_DEFAULTS, "dbname": conninfo}
    try:
        options = conninfo_to_dict(conninfo)
    except (psycopg.Error, UnicodeError):
        raise InputError(_MALFORMED) from None
    # libpq splits a URI at the first @ or / of a password, and takes the rest for one of these.
    is_uri = conninfo.startswith(("postgresql://", "postgres://"))
    if is_uri and any("@" in str(options.get(key)) for key in ("host", "port", "dbname")):
        raise InputError(_MALFORMED)
    return {**_DEFAULTS, **options}
