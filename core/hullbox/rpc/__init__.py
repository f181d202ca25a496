"""How the engine reaches a worker: gRPC for commands, and a hand-off of sockets for guests' bytes."""
