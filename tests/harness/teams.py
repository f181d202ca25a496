"""Makes a second team's API key, for the tests that keep teams apart."""


def key_of_another_team(server, name="another", **fields):
    assert server.request("POST", "/v1/teams", json={"name": name}).status_code in (201, 409)
    return server.request("POST", "/v1/keys", json={"team": name, **fields}).json()["key"]
