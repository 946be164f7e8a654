"""Writes to a store only while it holds a campaign, with the epoch on every write.

Usage: worker.py ELECTD_ENDPOINT STORE_ADDRESS NAME
"""

import itertools
import queue
import socket
import sys
import time

import grpc
from election_pb2 import CampaignRequest
from election_pb2_grpc import ElectionServiceStub


def now() -> float:
    """A clock that runs on through a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def campaign(electd: ElectionServiceStub, store: socket.socket, name: str) -> None:
    """One loop both heartbeats and works, so a worker that hangs loses its grant."""
    requests: queue.SimpleQueue[CampaignRequest | None] = queue.SimpleQueue()
    answers = electd.Campaign(iter(requests.get, None))
    epoch, until, stopped, count = 0, 0.0, 0, 0
    try:
        for sequence in itertools.count(1):
            sent = now()
            requests.put(CampaignRequest(sequence=sequence, stopped_epoch=stopped))
            answer = next(a for a in answers if a.sequence == sequence)
            interval = answer.heartbeat_interval.ToTimedelta().total_seconds()

            if epoch and (now() >= until or answer.epoch != epoch):
                epoch, stopped = 0, epoch  # A lapsed epoch is never resumed.
            elif answer.stop_requested:
                epoch, stopped = 0, answer.epoch
            elif answer.epoch not in (0, stopped):
                count = count if epoch else 0
                epoch = answer.epoch
                # Counted from when the heartbeat was sent, less a margin for the last write.
                until = sent + answer.valid_for.ToTimedelta().total_seconds() - interval

            if epoch and now() < until:
                count += 1
                store.sendall(f"{epoch} {name} {count}\n".encode())
            time.sleep(min(interval, 0.02))
    finally:
        requests.put(None)


def main() -> None:
    endpoint, address, name = sys.argv[1:]
    host, port = address.rsplit(":", 1)
    store = socket.create_connection((host, int(port)))
    while True:
        try:
            with grpc.insecure_channel(endpoint) as channel:
                campaign(ElectionServiceStub(channel), store, name)
        except (grpc.RpcError, StopIteration) as error:
            print(f"campaigning again after: {error!r}", file=sys.stderr)
            time.sleep(0.1)


if __name__ == "__main__":
    main()
