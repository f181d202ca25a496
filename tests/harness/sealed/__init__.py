"""A network with no route out: the server's host in one namespace, and the test hosts in another."""
