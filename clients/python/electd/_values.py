"""What the library tells the application, as plain values."""

from dataclasses import dataclass

from . import _messages


@dataclass(frozen=True, slots=True)
class Node:
    """A sidecar. `address` is where its application can be reached, if it said so."""

    id: int
    name: str
    address: str


@dataclass(frozen=True, slots=True)
class State:
    """One node's view of an election. While there is no leader, `epoch` is 0, and `reason` says why.

    It was true when it was sent, so it is no right to work: that takes a campaign.
    """

    election: str
    node: Node
    leader: Node | None
    epoch: int
    is_leader: bool
    reason: str


@dataclass(frozen=True, slots=True)
class Leadership:
    """Who leads an election, and under which epoch."""

    leader: Node
    epoch: int


@dataclass(frozen=True, slots=True)
class Shard:
    """`index` is from 0. `count` is the one in use: the smallest that any member asks for."""

    index: int
    count: int


def read_node(node: _messages.Node) -> Node:
    return Node(node.id, node.name, node.address)


def read_state(state: _messages.State) -> State:
    leader = read_node(state.leader) if state.HasField("leader") else None
    return State(
        state.election, read_node(state.node), leader, state.epoch, state.is_leader, state.reason
    )
