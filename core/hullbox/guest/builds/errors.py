"""Defines the error with which a build step fails."""


class StepError(Exception):
    """A build step cannot be done. The message is shown to whoever wrote the template."""
