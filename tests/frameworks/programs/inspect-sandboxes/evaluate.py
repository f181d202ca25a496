"""Runs an Inspect evaluation whose solver uses only the sandbox, and prints each sample's output as JSON."""

import inspect
import json
import sys

from inspect_ai import Task, eval  # noqa: A004
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox import self_check


@solver
def run_input_as_script():
    async def solve(state, generate):
        result = await sandbox().exec(["bash"], input=state.input_text)
        state.store.set("output", [result.returncode, result.stdout, await sandbox().read_file("/tmp/result")])
        return state

    return solve


@solver
def run_provider_checks():
    """Run the checks that Inspect has for every sandbox provider. Each gives null, or the cause of its failure."""

    async def solve(state, generate):
        outcomes = {}
        for name, check in inspect.getmembers(self_check, inspect.iscoroutinefunction):
            if name.startswith("test_"):
                try:
                    outcomes[name] = await check(sandbox())
                except Exception as error:
                    outcomes[name] = repr(error)[:300]
        state.store.set("output", outcomes)
        return state

    return solve


def short():
    script = "cat /tmp/given >>/tmp/result; whoami; exit 3"
    sample = Sample(script, files={"/tmp/given": "given\n"}, setup="#!/bin/bash\necho set up >/tmp/result")
    return Task([sample], solver=run_input_as_script(), sandbox="e2b")


def dockerfile():
    samples = [Sample(f"cp /made /tmp/result; echo {number}") for number in range(3)]
    return Task(samples, solver=run_input_as_script(), sandbox=("e2b", "built.Dockerfile"))


def provider_checks():
    return Task([Sample("unused")], solver=run_provider_checks(), sandbox="e2b")


tasks = {"short": short, "dockerfile": dockerfile, "provider-checks": provider_checks}
(log,) = eval(tasks[sys.argv[1]](), model=None, display="none")
assert log.status == "success", log.error.traceback
print(json.dumps([sample.store["output"] for sample in log.samples]))
