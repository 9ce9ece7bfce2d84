import os
import subprocess
import sys
from dataclasses import fields

import pyarrow.csv
import pytest

import streamsel as ss
from streamsel.cli import app
from streamsel.cli.inputs import DataFlags
from streamsel.connectors import Reading
from tests.cli.running import aiming_at, loans, refusal, streamsel

COMMANDS = [command.callback.__name__ for command in app.registered_commands]


def test_help_imports_nothing_heavy():
    script = "import sys; from streamsel.cli import main; main(['--help']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert all(command in out for command in COMMANDS)
    assert not {"numpy", "pyarrow", "numba", "scipy", "rich", "torch"} & set(out.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert streamsel(command, "-h").out.startswith(f"Usage: streamsel {command}")


def test_version_and_no_arguments():
    assert streamsel("--version").out == f"streamsel {ss.__version__}\n"
    assert "streamsel demo" in streamsel().out
    assert "Usage: streamsel acquire" in streamsel("acquire").out


def test_every_reading_option_has_a_flag():
    assert {field.name for field in fields(Reading)} <= {field.name for field in fields(DataFlags)}


@pytest.mark.parametrize(
    "arguments",
    [
        ["URL"],
        ["show", "URL"],
        ["show", "amount.json", "URL"],
        ["select", "loans.csv", "-t", "URL"],
        ["select", "loans.csv", "-t", "amount", "--alpha=URL"],
        ["select", "loans.csv", "-t", "amount", "-o", "URL"],
        ["select", "URL", "-t", "amount", "--table", "loans"],
    ],
)
def test_a_password_in_the_wrong_place_is_not_echoed(bank, arguments):
    url = "mysql://ann:opensesame@db.invalid/bank"  # A kind of database that is never dialled.
    assert "opensesame" not in refusal(*(argument.replace("URL", url) for argument in arguments))


def test_names_are_neither_markup_nor_escapes(bank):
    name = "[bold red]in[/]\x1b[2Jcome"
    pyarrow.csv.write_csv(loans().rename_columns({"income": name, "amount": "\x1b[1my"}), "t.csv")
    flags = ["-t", "\x1b[1my", "--drop", "id,late,grade", "--no-generate"]
    first = streamsel("select", "t.csv", *flags, "-o", "m.json")
    for ran in (first, *(streamsel("show", "m.json", flag) for flag in ("--exact", "--trail"))):
        assert "[bold red]in[/]\\x1b[2Jcome" in ran.out
        assert "\x1b" not in ran.out + ran.err


def test_a_closed_pipe_is_quiet(bank):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "streamsel", "predict", "amount.json", "loans.csv"]
    ran = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert ran.returncode == 141
    assert all(line.startswith("note: ") for line in ran.stderr.splitlines())


def test_away_from_a_terminal_long_work_reports_in_lines(bank, monkeypatch):
    assert "progress" not in streamsel("select", "loans.csv", *aiming_at("amount")).err
    monkeypatch.setattr("streamsel.cli.messages._SECONDS_BETWEEN_LINES", 0)
    assert "progress: " in streamsel("select", "loans.csv", *aiming_at("amount")).err
