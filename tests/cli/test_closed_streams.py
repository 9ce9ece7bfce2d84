"""A command whose standard output or error was closed before it started."""

import sys

from streamsel.cli import main


def test_printing_to_a_closed_output_is_an_error(monkeypatch, capsys):
    with monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", None)
        assert main(["--version"]) == 1
    assert "Standard output is closed" in capsys.readouterr().err


def test_a_closed_error_stream_changes_no_status(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["show", "absent.json"]) == 2
