"""Runs one client's cases, and returns them as JUnit test cases whose class name starts with their feature."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from runner.catalog import ROOT, Client, feature_of
from runner.environments import Environment
from runner.target import Target

_CASE_SECONDS = 150


def execute(client: Client, environment: Environment, target: Target, files: dict[str, list[Path]]) -> list[Element]:
    run = _run_node if client.uses_node else _run_pytest
    cases = run(environment, target, files)
    # A feature whose file never loaded, or whose runner died, must not look like one that passed.
    reported = {feature_of(case.attrib["classname"]) for case in cases}
    return cases + [_failure(feature, "No case was reported") for feature in files if feature not in reported]


def _run_pytest(environment: Environment, target: Target, files: dict[str, list[Path]]) -> list[Element]:
    report = target.scratch / "report.xml"
    command = [
        *(environment.interpreter, "-m", "pytest", "--config-file", ROOT / "python/pytest.ini"),
        *(f"--timeout={_CASE_SECONDS * target.patience}", f"--junit-xml={report}"),
        *(path for paths in files.values() for path in paths),
    ]
    status = _run(command, target.variables())
    cases = _take_cases(report)
    for case in cases:
        # pytest puts a module that it could not import in the name, and leaves the class name empty.
        folder, _, module = (case.get("classname") or case.attrib["name"]).rpartition(".")
        case.set("classname", f"{feature_of(module)}.{folder}")
    if status not in (0, 1):
        cases += [_failure(feature, f"pytest ended with status {status}") for feature in files]
    return cases


def _run_node(environment: Environment, target: Target, files: dict[str, list[Path]]) -> list[Element]:
    report = target.scratch / "report.xml"
    variables = target.variables() | {"CONFORMANCE_PACKAGES": str(environment.folder)}
    cases = []
    for feature, paths in files.items():
        command = [
            *(environment.interpreter, "--test", "--test-force-exit", "--test-concurrency=1"),
            f"--test-timeout={int(_CASE_SECONDS * target.patience * 1000)}",
            *("--test-reporter=dot", "--test-reporter-destination=stdout"),
            *("--test-reporter=junit", f"--test-reporter-destination={report}"),
            *paths,
        ]
        print(feature, end=" ", flush=True)
        status = _run(command, variables)
        found = _take_cases(report)
        for case in found:
            case.set("classname", feature)
            case.attrib.pop("file", None)
        if status != 0 and all(map(passed, found)):
            found.append(_failure(feature, f"node ended with status {status}"))
        cases += found
    return cases


def passed(case: Element) -> bool:
    """Nothing in this suite may skip, so a skip counts as a failure."""
    return not any(child.tag in ("failure", "error", "skipped") for child in case)


def _run(command: list[str | Path], variables: dict[str, str]) -> int:
    # In its own session the client misses Ctrl+C, so it cannot go on to create sandboxes while we sweep.
    with subprocess.Popen(command, env=variables, cwd=ROOT, stdin=subprocess.DEVNULL, start_new_session=True) as child:
        try:
            return child.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def _take_cases(report: Path) -> list[Element]:
    try:
        return list(ElementTree.parse(report).iter("testcase"))
    except (FileNotFoundError, ElementTree.ParseError):
        return []
    finally:
        report.unlink(missing_ok=True)


def _failure(feature: str, message: str) -> Element:
    case = Element("testcase", classname=feature, name="the cases ran to their end")
    ElementTree.SubElement(case, "error", message=message)
    return case
