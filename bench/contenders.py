"""An application that contends at the shortest timeout that the server allows by default.

It prints WON, and resigns on SIGINT. Usage: contenders.py etcd|zookeeper ADDRESS ELECTION
"""

import signal
import sys
import threading
import time
from collections.abc import Iterator

from calls import channel, decode, encode
from kazoo.client import KazooClient


def lead() -> None:
    print("WON", flush=True)
    signal.sigwait({signal.SIGINT})


def zookeeper(address: str, election: str) -> None:
    client = KazooClient(address, timeout=4)
    client.start()
    client.Election(f"/{election}").run(lead)
    client.stop()


def etcd(address: str, election: str) -> None:
    connection = channel(address)
    granted = decode(connection.unary_unary("/etcdserverpb.Lease/LeaseGrant")(encode(1)))
    lease, seconds = granted[2], granted[3]

    def renewals() -> Iterator[bytes]:
        while True:
            yield encode(lease)
            time.sleep(seconds / 3)

    answers = connection.stream_stream("/etcdserverpb.Lease/LeaseKeepAlive")(renewals())
    threading.Thread(target=lambda: list(answers), daemon=True).start()
    campaign = connection.unary_unary("/v3electionpb.Election/Campaign")
    won = decode(campaign(encode(election.encode(), lease, b"WON")))
    lead()
    connection.unary_unary("/v3electionpb.Election/Resign")(encode(won[2]))


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    {"etcd": etcd, "zookeeper": zookeeper}[sys.argv[1]](*sys.argv[2:])
