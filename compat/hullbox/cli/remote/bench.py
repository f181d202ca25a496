"""Defines `hullbox bench`, which chooses a server for `hullbox.bench` to measure and prints the report."""

import json
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from hullbox.cli.connection import read_endpoint, read_first_key
from hullbox.cli.options import installation_options, json_option
from hullbox.cli.output import print_table
from hullbox.cli.progress import step
from hullbox.config.endpoint import parse_public_url
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError

if TYPE_CHECKING:
    from hullbox.bench.target import Target

_HEADINGS = ("MEASURE", "UNIT", "P50", "P90", "P99", "BASELINE P50", "RATIO P50", "RATIO P90")


@click.command()
@installation_options
@click.option(
    "--url",
    type=parse_public_url,
    metavar="URL",
    help="Measure this E2B-compatible server, with the key in E2B_API_KEY. [default: this host's server]",
)
@click.option("--domain", help="With --url, reach sandboxes by their host names under this domain instead of the URL.")
@click.option(
    "--only",
    multiple=True,
    metavar="PART",
    help="Run only this part: create, create-cpu, first-echo, echo, timeline, request-cpu, flood, transfers, suspend, "
    "checkpoints, front-ends, gateway, scale, pages, footprint, density or first-sandbox. The last runs only if it is "
    "named. May be repeated.",
)
@click.option("--brief", is_flag=True, help="Take very few samples. This only shows that the benchmark works.")
@json_option
def bench(url: str | None, domain: str | None, only: tuple[str, ...], brief: bool, as_json: bool, **flags: Any) -> None:
    """Measure how fast a server is, through E2B's own SDK.

    Most results are compared with a baseline, which is the same work without Hullbox. To get every baseline, run this
    with sudo on the server's host.
    """
    if not find_spec("e2b"):
        raise HostError("The benchmark needs E2B's SDK in Hullbox's environment. Run `pip install e2b==2.21.1`.")
    from hullbox.bench import results, run  # These import the SDK.

    target = _choose_target(url, domain, flags)
    report = run.run(target, results.BRIEF if brief else results.FULL, only, step)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _print_setup(report["setup"])
        _print_results(report)


def _choose_target(url: str | None, domain: str | None, flags: dict[str, Any]) -> "Target":
    from hullbox.bench.target import Target

    if url is None:
        if domain:
            raise click.UsageError("--domain needs --url.")
        settings = load_settings(**flags)
        return Target(read_endpoint(settings).local_url, read_first_key(settings), settings)
    key = os.environ.get("E2B_API_KEY")
    if not key:
        raise HostError("With --url, set E2B_API_KEY to a key of that server.")
    return Target(url, key, domain=domain)


def _print_setup(setup: dict[str, Any]) -> None:
    where = f"on {setup['vmm']}," if setup["is_local"] else "from a client"
    click.echo(f"\n{setup['url']} {where} with {setup['cores']} cores of {setup['cpu']}")
    click.echo(f"Linux {setup['kernel']}, Hullbox {setup['hullbox']}, {setup['sdk']}")
    if (setup["vmm"] or "").startswith("qemu"):
        click.echo("This is emulation. Only the ratios say anything about KVM.")


def _print_results(report: dict[str, Any]) -> None:
    print_table([_HEADINGS, *(_table_row(measure) for measure in report["measures"])])
    for measure in report["measures"]:
        if measure["note"]:
            click.echo(f"{measure['title']}: {measure['note']}.")
    for name, reason in report["skipped"].items():
        click.echo(f"Not measured: {name}. {reason}.")


def _table_row(measure: dict[str, Any]) -> list[str]:
    baseline = measure["baseline"] or {}
    ratio = measure["ratio"] or {}
    figures = (measure["p50"], measure["p90"], measure["p99"], baseline.get("p50"), ratio.get("p50"), ratio.get("p90"))
    return [measure["title"], measure["unit"], *("-" if figure is None else f"{figure:.2f}" for figure in figures)]
