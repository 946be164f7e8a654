"""Leader election, locks and shards through an electd sidecar.

`electd.Client` is for threads, and `electd.aio.Client` for asyncio.
"""

from . import aio
from ._errors import Closed, Error, Lost, Refused, Timeout, Unreachable
from ._route import TLS
from ._threads import Campaign, Client, Guard
from ._values import Leadership, Node, Shard, State

__all__ = [
    "TLS",
    "Campaign",
    "Client",
    "Closed",
    "Error",
    "Guard",
    "Leadership",
    "Lost",
    "Node",
    "Refused",
    "Shard",
    "State",
    "Timeout",
    "Unreachable",
    "aio",
]
