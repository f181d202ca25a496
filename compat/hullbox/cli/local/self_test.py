"""Prints the report of `hullbox doctor --self-test`, which holds no key, id, host name, address or path."""

import os
import platform

import click

from hullbox.client.api import ApiClient, ApiError
from hullbox.client.self_test import SelfTest, StepResult
from hullbox.domain.errors import HostError
from hullbox.host import kvm
from hullbox.worker.capacity import host_memory_mib


def run_and_report(client: ApiClient) -> None:
    """Print each step as it ends, and then raise if one failed. A server's messages stay out of the report."""
    server = client.get("/v1/server")
    click.echo("\n--- Self-test report, safe to paste into a bug report ---")
    click.echo(f"Server: Hullbox {server['version']} with {server['vmm']}")
    click.echo(f"This host: Linux {platform.release()}, Python {platform.python_version()}, {host_memory_mib()} MiB")
    click.echo(f"CPUs: {os.cpu_count()} of {kvm.cpu_info().get('model name', 'an unknown model')}")
    click.echo(f"KVM: {kvm.why_no_kvm() or 'present'}")
    failures = []
    for result in SelfTest(client).run():
        click.echo(f"{result.name:<18}{result.seconds:>8.2f} s  {_outcome(result)}")
        if result.error:
            failures.append(f"The step {result.name!r} failed: {result.error}")
    click.echo("--- End of the report ---")
    if failures:
        raise HostError("\n".join(failures))


def _outcome(result: StepResult) -> str:
    if isinstance(result.error, ApiError):
        return f"failed with status {result.error.status}"
    return "failed" if result.error else "ok"
