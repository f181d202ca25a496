"""Runs each process that the supervisor starts, as `python -m hullbox.server.child ROLE`.

A child exits at once when its standard input closes, since that means that the supervisor was killed. Only the
watchdog stays. `children.protocol` describes the rest of the exchange, and `children.roles` what each child runs.
"""

import asyncio
import gc
import os
import signal
import sys
from contextlib import suppress

import uvloop

from hullbox.client.error_text import describe_error
from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError
from hullbox.server import logs
from hullbox.server.children import roles
from hullbox.server.children.protocol import READY, ChildConfig
from hullbox.server.process import configure_grpc
from hullbox.server.tracing import switch as tracing


def main() -> None:
    role = sys.argv[1]
    config = ChildConfig.model_validate_json(sys.stdin.readline())
    settings = Settings(**config.settings)
    logs.configure(settings, role)
    if role == "watchdog":
        roles.run_watchdog(settings, config, on_ready=_report_ready)
        return

    configure_grpc()
    # The role's modules live as long as the process, so collecting garbage while they are imported only wastes time.
    gc.disable()
    # uvloop drops TLS data that it has buffered if the peer closes while reading is paused, which cuts downloads short.
    run_event_loop = asyncio.run if role == "gateway" else uvloop.run
    try:
        service = roles.SERVICES[role](settings, config)
        with tracing.traced(settings, role):
            run_event_loop(_run_until_terminated(service, role))
    except (HullboxError, OSError) as error:
        print(describe_error(error))
        sys.exit(1)


async def _run_until_terminated(service: roles.Service, role: str) -> None:
    gc.freeze()
    gc.enable()
    loop = asyncio.get_running_loop()
    main_task = asyncio.current_task()
    assert main_task

    def begin_stopping() -> None:
        if role == "front":
            # Its siblings ask it to stop too, and a second request must not interrupt that. Other roles start
            # programs, which would inherit the ignored signal.
            loop.remove_signal_handler(signal.SIGTERM)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        main_task.cancel()

    loop.add_signal_handler(signal.SIGTERM, begin_stopping)
    loop.add_reader(sys.stdin.fileno(), os._exit, 1)
    with suppress(asyncio.CancelledError):
        async with service:
            _report_ready()
            await asyncio.Future()


def _report_ready() -> None:
    os.write(sys.stdout.fileno(), READY)


if __name__ == "__main__":
    main()
