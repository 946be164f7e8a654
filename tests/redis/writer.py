"""A client that keeps trying to write to every Redis, and records what is acknowledged."""

import threading
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from cluster import Connection, Node, Refused, background, until

SCRIPT = "return redis.call('SADD', KEYS[1], ARGV[1])"


class Write(NamedTuple):
    node: Node
    member: str
    sent: float
    acknowledged: float


class Writer:
    def __init__(self, nodes):
        self.writes, self.refused_at, self._stopped = [], {}, threading.Event()
        for node in nodes:
            background(self._work, node)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def _work(self, node):
        numbers = count()
        while not self._stopped.wait(0.05):
            with suppress(OSError, Refused), Connection(node.port) as connection:
                while not self._stopped.wait(0.01):
                    self._write(node, connection, next(numbers))

    def _write(self, node, connection, number):
        """By turns a plain command, a script and a transaction."""
        member, sent = f"{node.name}/{number}", time.monotonic()
        try:
            if number % 3 == 0:
                connection.call("SADD", "writes", member)
            elif number % 3 == 1:
                connection.call("EVAL", SCRIPT, 1, "writes", member)
            else:
                connection.call("MULTI")
                connection.call("SADD", "writes", member)
                connection.call("EXEC")
        except Refused:
            self.refused_at[node] = sent
            raise
        self.writes.append(Write(node, member, sent, time.monotonic()))

    def on(self, node):
        return [write for write in list(self.writes) if write.node is node]

    def await_writes(self, node):
        wanted = len(self.on(node)) + 20
        until(f"{node.name} takes writes", lambda: len(self.on(node)) >= wanted)

    def await_refusal(self, node, since):
        until(f"{node.name} refuses writes", lambda: self.refused_at.get(node, 0) > since)

    def replicated(self, primary, replicas):
        """The writes so far, once these replicas have them."""
        self.await_writes(primary)
        writes = list(self.writes)
        for node in replicas:
            until(f"{node.name} is current", lambda node=node: not missing(node, writes))
        return writes


def missing(node, writes):
    return {write.member for write in writes} - set(node.call("SMEMBERS", "writes"))
