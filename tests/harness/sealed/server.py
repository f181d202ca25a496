"""Starts a real server whose host is in the sealed network."""

import secrets

from tests.harness.sealed import world as places
from tests.harness.server import Server


class SealedServer(Server):
    def __init__(self, data_dir, world):
        super().__init__(data_dir)
        self.world = world

    def launch(self, **settings):
        ours = {
            "egress_deny": places.BANNED,
            "egress_allow_private": "198.51.100.8/29",
            "egress_resolvers": places.DNS,
            "egress_extra_roots_path": self.world.roots,
            "listen": f"0.0.0.0:{self.port}",
        }
        with self.world.host.entered():
            super().launch(**ours | settings)

    def add_credential(self, name, *hosts, expect=201, key=True, **fields):
        """Returns the reply, with the random value that it was given."""
        body = {"name": name, "hosts": hosts, "value": f"c4n/ary+{secrets.token_hex(12)}"} | fields
        reply = self.request("POST", "/v1/credentials", json=body, key=key)
        assert reply.status_code == expect, reply.text
        return reply.json() | {"value": body["value"]}
