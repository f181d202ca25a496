"""Carries all egress from sandboxes: it answers DNS, enforces network policy, and injects credentials.

The gateway is one or more processes without privileges. A sandbox has no route to anywhere. Its network namespace
redirects all TCP and DNS to three listening sockets, which the worker makes and hands to the gateway. So the socket on
which traffic arrives says which sandbox sent it, and a sandbox without a gateway has no network.

The engine attaches a sandbox with a `Grant`, which holds its network policy and the credentials that it may use.
Traffic then takes this path:

    listeners -> dns    answers lookups, and remembers which addresses it gave out for each name
              -> proxy  serves each TCP connection, as a tunnel or request by request

Both ask `policy` for every decision, and `audit` records the decisions. `outcome` adds how each allowed connection
or request ended. `daemon` wires the process together and serves the engine's calls. `image_pull_proxy` is a separate
process, which applies the address rules to image pulls. `webhooks` applies them to the requests that the front end
sends to webhooks. `traffic` counts each sandbox's bytes for reports of usage.

State is of three kinds, which is what lets sandboxes be divided among gateway processes:

- A sandbox's own state is reachable only from its `SandboxListeners`: its connections, compiled policy, token
  buckets, DNS cache and audit summaries. The process that holds a sandbox's listeners holds all of this.
- Whatever spans sandboxes or must survive a restart is in `GatewayState`, one SQLite file that the processes write in
  turn (`write_lock`): audit records, traffic counts, credentials' rate limits, and the DNS answers that a fork
  inherits. In a cluster the cluster's database counts the rate limits.
- The rest of `SharedServices` is fixed at start or is a cache, so each process can have its own.

`hullbox.rpc.gateway_group` divides the sandboxes among the processes. A process signals only the audit records that it
wrote itself, so the group watches each of them.

A task that serves a guest ends with its connection, and `guest_tasks` logs its failure. The only other background
work is the purge of `GatewayState`, which the first process runs as a controller, and the timers that save
summaries and counts.
"""
