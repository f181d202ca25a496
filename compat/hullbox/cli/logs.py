"""The server's log, on standard error."""

import logging

from hullbox.config.settings import Settings


def configure(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("hullbox").setLevel(settings.log_level.upper())
    # It warns of every malformed upload, which the client is told of anyway.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
