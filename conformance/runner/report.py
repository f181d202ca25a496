"""The results, as JUnit XML and as a table of feature by client."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from runner.catalog import CLIENTS, FEATURES, NOT_COVERED, feature_of
from runner.execution import passed


def write_junit(path: Path, client: str, cases: list[Element], seconds: float) -> None:
    root = Element("testsuites")
    errors = sum(case.find("error") is not None for case in cases)
    failures = sum(not passed(case) for case in cases) - errors
    counts = {"tests": str(len(cases)), "failures": str(failures), "errors": str(errors), "time": f"{seconds:.1f}"}
    ElementTree.SubElement(root, "testsuite", {"name": client, **counts}).extend(cases)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def table(results: dict[str, list[Element]], features: list[str]) -> str:
    lines = [_row("Feature", *results, "Covers"), "|" + "---|" * (len(results) + 2)]
    for feature in features:
        cells = [_cell(client, feature, cases) for client, cases in results.items()]
        lines.append(_row(feature, *cells, FEATURES[feature]))
    lines += ["", "A dash means that the suite has no such case for that client.", ""]
    lines += [_row("Not covered", "Python methods"), "|---|---|"]
    lines += [_row(area, ", ".join(f"`{name}`" for name in names) or "all") for area, names in NOT_COVERED.items()]
    return "\n".join(lines) + "\n"


def _cell(client: str, feature: str, cases: list[Element]) -> str:
    outcomes = [passed(case) for case in cases if feature_of(case.attrib["classname"]) == feature]
    if not outcomes:
        return "not run" if feature in CLIENTS[client].cases() else "-"
    return f"{'pass' if all(outcomes) else '**FAIL**'} {sum(outcomes)}/{len(outcomes)}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
