"""A temporary PostgreSQL cluster, whose `fdatasync` can be slowed. Scripts and tests share it.

It listens only on a Unix socket in its own folder, and ignores the caller's `PG...` variables.
It needs Linux and a C compiler. PostgreSQL refuses root, so under root the server runs as `nobody`.
"""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

SLOW_SYNC = """
#include <stdlib.h>
#include <unistd.h>
int fdatasync(int fd) {
    int us = atoi(getenv("SYNC_SLEEP_US"));
    if (us) usleep(us);
    return fsync(fd);
}
"""


def find_programs() -> Path | None:
    """The folder of PostgreSQL's programs: that on the PATH, or else the newest of Debian's."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("1?/bin/initdb")
    return max((initdb.parent for initdb in installed), default=None)


class Cluster:
    def __init__(self, folder: Path, programs: Path) -> None:
        self.folder, self._programs = folder, programs
        self._owner = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "slow.c").write_text(SLOW_SYNC)
        subprocess.check_call(["cc", "-shared", "-fPIC", "-o", "slow.so", "slow.c"], cwd=folder)
        self.run("initdb", "--no-sync", "-A", "trust", "-U", "postgres", "--locale=C", "data")

    def conninfo(self, user: str = "postgres") -> str:
        return f"host={self.folder} port=5432 user={user} dbname=postgres"

    def start(self, program: str, *arguments: object, **variables: str) -> subprocess.Popen[str]:
        """Start one of PostgreSQL's programs in the cluster's folder, with its output piped."""
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("PG")}
        own = {"PGHOST": str(self.folder), "PGPORT": "5432", "PGUSER": "postgres"}
        return subprocess.Popen(
            [self._programs / program, *map(str, arguments)],
            env=inherited | own | {"HOME": str(self.folder)} | variables,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            text=True,
            **self._owner,
        )

    def run(self, program: str, *arguments: object, **variables: str) -> str:
        with self.start(program, *arguments, **variables) as process:
            output, _ = process.communicate()
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args, output)
        return output

    def sql(self, statement: str, database: str = "postgres") -> str:
        return self.run("psql", "-XqAt", "-c", statement, database)

    @contextmanager
    def running(self, settings: Mapping[str, object], sync_sleep_us: int = 0) -> Iterator[None]:
        own = {"listen_addresses": "", "unix_socket_directories": self.folder}
        options = " ".join(f"-c {key}={value}" for key, value in {**settings, **own}.items())
        preload = {"LD_PRELOAD": str(self.folder / "slow.so"), "SYNC_SLEEP_US": str(sync_sleep_us)}
        self.run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start", **preload)
        try:
            yield
        finally:
            self.run("pg_ctl", "-D", "data", "stop")


@contextmanager
def temporary_cluster(programs: Path | None = None, parent: str = "/dev/shm") -> Iterator[Cluster]:
    """By default on tmpfs, where a sync takes no time but the sleep that was asked for."""
    programs = programs or find_programs()
    if programs is None:
        raise FileNotFoundError("PostgreSQL's initdb is not on the PATH")
    with tempfile.TemporaryDirectory(dir=parent) as name:
        yield Cluster(Path(name), programs)
