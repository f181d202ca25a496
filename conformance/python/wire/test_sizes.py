from support.target import own_name
from support.wire import Box, api, body, refusal


def error_code(response):
    assert refusal(response) == 400
    return response.json()["error_code"]


def test_a_size_out_of_range_has_its_error_code():
    for fields, code in (({"cpuCount": 1000}, "cpu_count"), ({"memoryMB": 513}, "memory")):
        response = api.post("/v2/sandboxes", json={"templateID": "base"} | fields)
        assert error_code(response) == f"sandbox_{code}_out_of_range"


def test_a_connect_ignores_a_size_while_the_sandbox_runs_and_a_resume_cannot_shrink_it():
    with Box.create() as box:
        connect = f"/v2/sandboxes/{box.id}/connect"
        usual = body(api.get(f"/sandboxes/{box.id}"))
        smaller = {"memoryMB": usual["memoryMB"] - 128}
        reply = body(api.post(connect, json=smaller))
        assert (reply["cpuCount"], reply["memoryMB"]) == (usual["cpuCount"], usual["memoryMB"])
        assert api.post(f"/sandboxes/{box.id}/pause").status_code == 204
        assert error_code(api.post(connect, json=smaller)) == "sandbox_memory_shrink_unsupported"
        assert body(api.post(connect, json={"memoryMB": usual["memoryMB"]}), 201)["memoryMB"] == usual["memoryMB"]


def test_maximums_that_do_not_fit_a_templates_size_are_refused():
    for field, value in (("maxCpuCount", 1), ("maxMemoryMB", 384), ("maxMemoryMB", 600), ("minFreeDiskMb", -1)):
        response = api.post("/v3/templates", json={"name": own_name(), "cpuCount": 2, "memoryMB": 512, field: value})
        assert refusal(response) == 400
        assert field in response.json()["message"]
