"""Steps that run at once stay readable, in a log and on a terminal."""

import re

from hullbox.cli import progress


def run_overlapping_steps():
    with progress.step("Building") as report_build:
        with progress.step("Installing") as report_install:
            report_build("gcc")
            report_install("qemu")
        report_build("npm")


def test_each_line_of_a_log_names_its_step(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0)
    run_overlapping_steps()
    assert re.sub(r"\d+ s", "N s", capsys.readouterr().err).splitlines() == [
        "Building ...",
        "Installing ...",
        "  Building: gcc",
        "  Installing: qemu",
        "Installing: done in N s",
        "  Building: npm",
        "Building: done in N s",
    ]


def test_a_terminal_has_one_display_with_a_line_for_each_step(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    run_overlapping_steps()
    output = capsys.readouterr().err
    hide_cursor, show_cursor = "\x1b[?25l", "\x1b[?25h"
    assert (output.count(hide_cursor), output.count(show_cursor)) == (1, 1)
    assert re.search(r"Building [^\r\n]*\n[^\r\n]* Installing ", output)
    assert re.findall(r"([A-Z][a-z]+): done in", output) == ["Installing", "Building"]
