from support.target import SERVER_ENV, START_SERVER
from support.wire import body, routing, web


def test_a_private_sandbox_wants_its_token_and_masks_the_host(sdk):
    with sdk.create(network={"allow_public_traffic": False, "mask_request_host": "inner.test:${PORT}"}) as sbx:
        sbx.commands.run(START_SERVER, envs=SERVER_ENV)
        route = routing(sbx.sandbox_id, 8000)
        assert web.get("/", headers=route).status_code == 403
        seen = body(web.get("/", headers=route | {"e2b-traffic-access-token": sbx.traffic_access_token}))
        assert seen["headers"]["host"] == "inner.test:8000"
        assert sdk.Sandbox.connect(sbx.sandbox_id).traffic_access_token == sbx.traffic_access_token
        network = sbx.get_info().network
        assert (network["allow_public_traffic"], network["mask_request_host"]) == (False, "inner.test:${PORT}")
