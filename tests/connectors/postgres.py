"""A PostgreSQL server for tests: on loopback, in a temporary folder, with a password."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

USER = "analyst"
#: It holds characters that a URL must escape, and a word that tests can search for.
PASSWORD = "sesame@42/x"


@dataclass(frozen=True)
class Server:
    port: int

    def url(self, database="postgres", password=PASSWORD):
        return f"postgresql://{USER}:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"


def programs():
    """The folder of the server's programs, or None."""
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(on_path).resolve().parent if on_path else debian[-1].parent if debian else None


@contextmanager
def serve():
    binaries = programs()
    with tempfile.TemporaryDirectory(prefix="streamsel-postgres-") as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        how = {"cwd": folder, "stderr": subprocess.STDOUT, **_owner(folder)}
        made = subprocess.run(
            [binaries / "initdb", "-D", "data", "-U", USER, "--pwfile=password", "--no-sync",
             "--auth=md5", "--encoding=UTF8", "--locale=C"],
            stdout=subprocess.PIPE, text=True, **how,
        )  # fmt: skip
        if made.returncode:
            raise RuntimeError(f"initdb failed:\n{made.stdout}")
        for _ in range(5):  # Another process may take the port before the server does.
            port = _free_port()
            # A zone other than UTC shows up any SQL that depends on the session's zone.
            settings = ["listen_addresses=127.0.0.1", f"port={port}", "unix_socket_directories=",
                        "fsync=off", "shared_buffers=16MB", "timezone=America/Denver"]  # fmt: skip
            with (folder / "log").open("w") as log:
                command = [binaries / "postgres", "-D", "data", *(f"--{s}" for s in settings)]
                process = subprocess.Popen(command, stdout=log, **how)
            try:
                if _becomes_ready(process, folder / "log"):
                    yield Server(port)
                    return
            finally:
                process.send_signal(2)  # The fast shutdown, which does not wait for clients.
                process.wait(60)
        raise RuntimeError(f"PostgreSQL did not start:\n{(folder / 'log').read_text()}")


def _owner(folder):
    """The server refuses to run as root, so root hands the folder to `nobody`."""
    if os.geteuid() != 0:
        return {}
    import pwd

    account = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        os.chown(path, account.pw_uid, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _becomes_ready(process, log):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        if "ready to accept connections" in log.read_text():
            return True
        time.sleep(0.05)
    return False
