"""Saving respects the permissions of what it replaces."""

import os
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from streamsel.connectors import open_source
from streamsel.data.storage import atomic
from streamsel.errors import StreamselError

NOBODY = 65534


@contextmanager
def unprivileged():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def write(path):
    with atomic(path) as scratch:
        scratch.write_text("new")
        return stat.S_IMODE(scratch.stat().st_mode)


def test_a_read_only_file_stays(tmp_path):
    (path := tmp_path / "model.json").write_text("old")
    path.chmod(0o444)
    with pytest.raises(StreamselError, match="it is read-only"):
        write(path)
    assert path.read_text() == "old"


def test_a_file_keeps_its_owner_group_and_mode_and_is_private_meanwhile(tmp_path):
    (path := tmp_path / "model.json").write_text("old")
    path.chmod(0o640)
    if not os.geteuid():
        os.chown(path, NOBODY, NOBODY)
    old = path.stat()
    assert write(path) == 0o600
    new = path.stat()
    assert (new.st_uid, new.st_gid, new.st_mode) == (old.st_uid, old.st_gid, old.st_mode)
    assert (path.read_text(), os.listdir(tmp_path)) == ("new", ["model.json"])


def test_a_folder_without_permission_is_named():
    with unprivileged(), tempfile.TemporaryDirectory() as folder:
        (shut := Path(folder, "year=2024")).mkdir(0o000)
        with pytest.raises(StreamselError, match=r"Cannot write .*: Permission denied"):
            write(shut / "model.json")
        with pytest.raises(StreamselError, match=r"Cannot read .*year=2024: Permission denied"):
            open_source(folder)
        shut.chmod(0o700)
