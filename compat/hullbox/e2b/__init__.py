"""Serves E2B's API, so that E2B's clients work unchanged. The quirks of those clients are handled here.

E2B has three kinds of endpoint, and Hullbox serves them all on one port. `dispatch` tells them apart, and `app` sends
each request to one of these:

- `rest` has the control API: sandboxes, templates, volumes and secrets. A request shows an API key.
- `envd` has commands and files. E2B serves those from a daemon named envd inside each sandbox. Hullbox answers them on
  the host, and translates them for its own agent. A request shows the sandbox's access token.
- `ports` forwards requests to the user's own servers inside a sandbox. `port_request` chooses the connection.

`errors` puts errors into the shapes and the words that E2B's clients expect. `generated` is the code for envd's
Connect services, which `proto/generate` writes.
"""
