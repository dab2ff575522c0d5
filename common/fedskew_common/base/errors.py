"""Errors written for users: each message names the cause and the remedy."""


class FedskewError(Exception):
    """Something could not be done. Commands exit with 1."""


class InputError(FedskewError, ValueError):
    """A setting or file is wrong. Commands exit with 2."""


class ShardError(InputError):
    """A shard cannot be read, or does not fit the task.

    The message is for the site, and may quote rows and cells. `public` is all that the server is
    told, and holds no cell value, file name or path.
    """

    def __init__(self, message: str, public: str = "its shard cannot be read") -> None:
        super().__init__(message)
        self.public = public


class TaskMismatch(ShardError):
    """The shard can be read, but not as the task says. Its site is left out, and others go on."""


class JobError(FedskewError):
    """A job could not go on."""
