"""`hullbox bench`."""

import json
import os
from importlib.util import find_spec
from typing import Any

import click

from hullbox.cli.local.env import endpoint_of, key_of
from hullbox.cli.options import installation_options, json_option
from hullbox.cli.output import print_table
from hullbox.config.endpoint import parse_public_url
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError


@click.command()
@installation_options
@click.option(
    "--url", type=parse_public_url, metavar="URL", help="Time this E2B-compatible server, with the key in E2B_API_KEY."
)
@click.option("--domain", help="With --url: reach sandboxes by their names under this domain, and not through the URL.")
@click.option(
    "--only",
    multiple=True,
    metavar="PART",
    help="create, first-echo, echo, transfers, suspend, gateway or scale. May be repeated.",
)
@click.option("--brief", is_flag=True, help="Take too few samples to mean anything, to see that it works.")
@json_option
def bench(url: str | None, domain: str | None, only: tuple[str, ...], brief: bool, as_json: bool, **flags: Any) -> None:
    """Time a server through the stock SDK. Run it with sudo beside the server to get every baseline."""
    if not find_spec("e2b"):
        raise HostError("The benchmark needs the SDK beside Hullbox: `pip install e2b==2.21.1`.")
    from hullbox.bench import results, run
    from hullbox.bench.target import Target
    from hullbox.cli.progress import step

    if domain and url is None:
        raise click.UsageError("--domain goes with --url.")
    if url is None:
        endpoint, key = endpoint_of(settings := load_settings(**flags)), key_of(settings)
        target = Target(endpoint.local_url, key, settings)
    elif key := os.environ.get("E2B_API_KEY", ""):
        target = Target(url, key, domain=domain)
    else:
        raise HostError("With --url, set E2B_API_KEY to a key of that server.")
    report = run.run(target, results.BRIEF if brief else results.FULL, only, step)
    click.echo(json.dumps(report, indent=2)) if as_json else _print(report)


def _print(report: dict[str, Any]) -> None:
    rows: list[tuple[str, ...]] = [("MEASURE", "UNIT", "P50", "P90", "P99", "BASELINE P50", "RATIO P50", "RATIO P90")]
    where = f"on {setup['vmm']}," if (setup := report["setup"])["is_local"] else "from a client"
    click.echo(f"\n{setup['url']} {where} with {setup['cores']} cores of {setup['cpu']}")
    click.echo(f"Linux {setup['kernel']}, Hullbox {setup['hullbox']}, {setup['sdk']}")
    if (setup["vmm"] or "").startswith("qemu"):
        click.echo("This is emulation. Only the ratios say anything about KVM.")
    for one in report["measures"]:
        baseline, ratio = one["baseline"] or {}, one["ratio"] or {}
        figures = (one["p50"], one["p90"], one["p99"], baseline.get("p50"), ratio.get("p50"), ratio.get("p90"))
        rows.append((one["title"], one["unit"], *("-" if figure is None else f"{figure:.2f}" for figure in figures)))
    print_table(rows)
    for one in report["measures"]:
        if one["note"]:
            click.echo(f"{one['title']}: {one['note']}.")
    for name, reason in report["skipped"].items():
        click.echo(f"Not measured: {name}. {reason}.")
