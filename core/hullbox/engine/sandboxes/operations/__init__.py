"""Holds one module for each change that a client can ask of a sandbox. `SandboxService` calls them."""
