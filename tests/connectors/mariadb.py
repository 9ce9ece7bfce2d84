"""A MariaDB server for tests: in a temporary folder, and reached only by its socket there."""

import getpass
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

_TYPES = {
    "string": "VARCHAR(200)",
    "bool": "BOOLEAN",
    "int": "BIGINT",
    "double": "DOUBLE",
    "float": "FLOAT",
    "date": "DATE",
    "timestamp": "DATETIME(6)",
    "decimal": "DECIMAL(38, 20)",
}


def programs():
    """The server's program, or None."""
    return shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")


@contextmanager
def serve():
    """The server's URL, without a database."""
    with tempfile.TemporaryDirectory(prefix="streamsel-mariadb-") as name:
        folder = Path(name)
        (folder / "data").mkdir()
        # Without grant tables there is nothing to install first.
        command = [programs(), "--no-defaults", f"--datadir={folder}/data",
                   f"--socket={folder}/socket", f"--user={getpass.getuser()}",
                   "--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=8M",
                   "--innodb-flush-log-at-trx-commit=0", "--default-time-zone=-07:00",
                   "--sql-mode=ONLY_FULL_GROUP_BY,STRICT_ALL_TABLES"]  # fmt: skip
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            deadline = time.monotonic() + 60
            while "ready for connections" not in (said := (folder / "log").read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MariaDB did not start:\n{said}")
                time.sleep(0.05)
            yield f"mysql://analyst@localhost/?unix_socket={folder}/socket"
        finally:
            process.kill()
            process.wait()


def connect(url):
    import pymysql

    database, _, socket = url.partition("localhost/")[2].partition("?unix_socket=")
    return pymysql.connect(unix_socket=socket, database=database or None, autocommit=True)


def store(cursor, quote, name, table):
    """MariaDB has no NaN or infinity, so they are stored as NULL."""
    kinds = [next(v for k, v in _TYPES.items() if k in str(t)) for t in table.schema.types]
    columns = ", ".join(
        f"{quote(n)} {kind}" for n, kind in zip(table.column_names, kinds, strict=True)
    )
    cursor.execute(f"CREATE TABLE {quote(name)} ({columns})")
    cells = [
        [None if pa.types.is_floating(c.type) and v and v - v != 0 else v for v in c.to_pylist()]
        for c in table.columns
    ]
    marks = ", ".join(["%s"] * len(cells))
    cursor.executemany(
        f"INSERT INTO {quote(name)} VALUES ({marks})", list(zip(*cells, strict=True))
    )
