"""Where clients find the server. `serve` records it, so that `hullbox env` needs neither root nor flags."""

from pydantic import BaseModel

from hullbox.config.address import Address

DEFAULT_DOMAIN = "hullbox.localhost"


class Endpoint(BaseModel):
    format_version: int = 1
    url: str
    domain: str
    """With a port, where it is not 443."""

    @classmethod
    def of(cls, address: Address) -> "Endpoint":
        return cls(url=f"http://{address.local}", domain=f"{DEFAULT_DOMAIN}:{address.port}")
