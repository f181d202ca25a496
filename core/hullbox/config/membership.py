"""Reads the file that ties a data directory to a cluster."""

from typing import Literal

from pydantic import BaseModel

from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError


class Membership(BaseModel):
    """Says which cluster a data directory belongs to."""

    format_version: Literal[1] = 1
    cluster_id: str
    lease: int | None = None
    """This is the number of a worker's lease. It is None in the directory that the API's replicas share."""

    @classmethod
    def of(cls, layout: Layout) -> "Membership | None":
        """Return the directory's membership, or None if it belongs to no cluster."""
        try:
            return cls.model_validate_json(layout.cluster_file.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise HostError(f"{layout.cluster_file} is damaged, or from a newer Hullbox.") from None
