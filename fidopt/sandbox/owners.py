"""Who started a container or a process, so that what a killed fidopt left behind can be told from the living."""

import socket
import uuid
from dataclasses import dataclass

import psutil

_COMMAND_LINE = "command-line"
# In a restarted container, the host's name and our process id are the same as before.
_LIFE = uuid.uuid4().hex


@dataclass(frozen=True)
class Owner:
    name: str
    """A worker's lasting name. Commands, of which several may run at once, share one."""
    creator: str

    @classmethod
    def named(cls, name: str | None) -> "Owner":
        return cls(name or _COMMAND_LINE, f"{_LIFE} {psutil.Process().pid} {socket.gethostname()}")

    def abandoned(self, name: str, creator: str) -> bool:
        """Whether something with these marks is this owner's, and from another life."""
        if name != self.name or creator == self.creator:
            return False
        if name != _COMMAND_LINE:
            return True
        _, process, host = creator.split(" ", 2)
        return host == socket.gethostname() and not psutil.pid_exists(int(process))
