"""Gives every background task an owner, so that no failure goes unseen and nothing outlives its process's shutdown.

There are two owners. `BackgroundTasks` runs work that ends by itself, such as one change to a sandbox, and logs its
failure. `Controllers` runs work that lasts as long as the process, logs its failure, and starts it again.

A controller is also the way in which a failed change to a sandbox is retried. Code that cannot finish something now
sets the `WakeupTimer` of the controller that is responsible for it, and that controller looks again.
"""
