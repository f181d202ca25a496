"""Implements the agent's operations on processes.

A process and its output live in the agent, and not in a connection. So the host can drop a connection at any time,
and attach to the process again later.

- `table` holds every process that the host has started, implements the operations, and reaps all children.
- `stdio` makes a new process's pipes or terminal, and `spawn` starts its program.
- `process` follows one process to its end. Its pump reads the pipes into an `output.OutputLog`, from which each
  attached connection reads at its own pace.
"""
