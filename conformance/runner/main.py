"""The command line."""

import argparse
import math
import os
import secrets
import signal
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path
from xml.etree.ElementTree import Element

from runner import report
from runner.catalog import CLIENTS, FEATURES, Client, SuiteError
from runner.environments import Environment, prepare
from runner.execution import execute, passed
from runner.target import Target

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    options = _parse()
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        clients = [client for name, client in CLIENTS.items() if name in (options.client or CLIENTS)]
        if not options.prepare and not (clients := [client for client in clients if _select(client, options)]):
            raise SuiteError("Those clients have no cases for those features.")
        environments = {client: prepare(client, options.cache.resolve()) for client in clients}
        return 0 if options.prepare else _test(environments, options)
    except (SuiteError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130


def _interrupt(*_: object) -> None:
    # A second Ctrl+C must not cut the clean-up short. Each of its requests has a time limit.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _select(client: Client, options: argparse.Namespace) -> dict[str, list[Path]]:
    cases = {feature: paths for feature, paths in client.cases().items() if feature not in options.without}
    if not options.other_api_key:
        cases.pop("teams", None)
    # `surface` measures what all the other cases call.
    if not options.feature or ("surface" in options.feature and "surface" in cases):
        return cases
    return {feature: paths for feature, paths in cases.items() if feature in options.feature}


def _test(environments: dict[Client, Environment], options: argparse.Namespace) -> int:
    results: dict[str, list[Element]] = {}
    with tempfile.TemporaryDirectory(prefix="conformance-") as scratch:
        target = Target(
            url=options.url,
            api_key=options.api_key,
            other_api_key=options.other_api_key,
            domain=options.domain or urllib.parse.urlsplit(options.url).netloc,
            ca_bundle=options.ca_bundle and options.ca_bundle.resolve(),
            patience=options.patience,
            run_id=secrets.token_hex(8),
            scratch=Path(scratch),
        )
        target.check()
        options.out.mkdir(parents=True, exist_ok=True)
        for name in ("table.md", *(f"{name}.xml" for name in CLIENTS)):
            (options.out / name).unlink(missing_ok=True)
        print(f"Run {target.run_id} against {target.url}", flush=True)
        interrupted = True
        try:
            for client, environment in environments.items():
                print(f"\n== {client.name}", flush=True)
                started = time.monotonic()
                cases = results[client.name] = execute(client, environment, target, _select(client, options))
                seconds = time.monotonic() - started
                report.write_junit(options.out / f"{client.name}.xml", client.name, cases, seconds)
                print(f"{client.name}: {sum(map(passed, cases))} of {len(cases)} passed in {seconds:.0f} s", flush=True)
            everything = not options.feature or "surface" in options.feature
            table = report.table(results, [name for name in FEATURES if everything or name in options.feature])
            (options.out / "table.md").write_text(table)
            print(f"\n{table}", end="", flush=True)
            interrupted = False
        finally:
            target.sweep(interrupted=interrupted)
    return 0 if all(passed(case) for cases in results.values() for case in cases) else 1


def _parse() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "e2b-conformance"
    parser = argparse.ArgumentParser(
        prog="conformance/run",
        description="Tests an E2B-compatible server through real E2B clients.",
        epilog=f"Clients: {', '.join(CLIENTS)}. Features: {', '.join(FEATURES)}.",
    )
    add = parser.add_argument
    add("--url", type=_origin, help="the server, such as http://localhost:4855")
    add("--api-key", metavar="KEY", help="a key that may create sandboxes")
    add("--other-api-key", metavar="KEY", help="a key of another team; without it the teams row does not run")
    add("--client", action="append", choices=CLIENTS, metavar="NAME", help="repeatable; default: all")
    add("--feature", action="append", choices=FEATURES, metavar="NAME", help="repeatable; default: all")
    add("--without", action="append", choices=FEATURES, default=[], metavar="NAME", help="leave a feature out")
    add("--out", type=Path, default="conformance-results", metavar="DIR", help="default: ./%(default)s")
    add("--cache", type=Path, default=cache, metavar="DIR", help="where clients are installed; default: %(default)s")
    add("--prepare", action="store_true", help="only install the clients")
    bundle = os.environ.get("SSL_CERT_FILE") or None
    add("--ca-bundle", type=Path, default=bundle, metavar="FILE", help="certificates to trust; default: $SSL_CERT_FILE")
    add("--domain", help="the sandbox domain, if the server returns none; default: the URL's host and port")
    add("--patience", type=_factor, default=1.0, metavar="FACTOR", help="multiplies every wait, for a slow server")
    options = parser.parse_args()
    if not options.prepare:
        if not options.url or not options.api_key:
            parser.error("--url and --api-key are required")
        if options.ca_bundle and not options.ca_bundle.is_file():
            parser.error(f"the CA bundle {options.ca_bundle} is not a file")
        if "teams" in (options.feature or ()) and not options.other_api_key:
            parser.error("the feature teams needs --other-api-key")
    return options


def _origin(text: str) -> str:
    parts = urllib.parse.urlsplit(text)
    origin = f"{parts.scheme}://{parts.netloc}"
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or text.rstrip("/") != origin:
        raise argparse.ArgumentTypeError(f"{text!r} is not http://HOST[:PORT] or https://HOST[:PORT]")
    return origin


def _factor(text: str) -> float:
    if not 0 < (factor := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be a positive number")
    return factor
