"""A driver with one deliberate fault, for the self-test. Do not copy it as a client.

Usage: faulty.py FAULT lead NAME... | faulty.py FAULT watch NAME
"""

import os
import queue
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from threading import Thread

import grpc

from api import connect, messages, services

FAULT, COMMAND, *NAMES = sys.argv[1:]
DRAIN = int(os.environ.get("DRIVER_DRAIN_MS", "0")) / 1000
HAS_LIFELINE = os.environ.get("DRIVER_LIFELINE") == "1" or FAULT == "attaches-lifeline-unasked"
MARGIN = 0.05


def say(word: str, hold: tuple[str, int], at: int = 0) -> None:
    os.write(1, f"{at or time.time_ns()} {word} {hold[0]} {hold[1]}\n".encode())


@dataclass
class Work:
    deadline: float
    is_extended: bool = True
    drain_ends: float = float("inf")


class Call:
    """One `CampaignMany`, and the work that it has granted."""

    def __init__(self) -> None:
        self.requests: queue.SimpleQueue = queue.SimpleQueue()
        self.answers: queue.SimpleQueue = queue.SimpleQueue()
        self.sent: list[float] = []
        self.work: dict[tuple[str, int], Work] = {}
        self.lapsed: set[tuple[str, int]] = set()
        self.lifeline = socket.socket(socket.AF_UNIX)
        self.is_open, self.interval = True, 0.1
        self.send(bids=[messages.Bid(election=name) for name in NAMES])
        Thread(target=self.receive, daemon=True).start()

    def send(self, **changes) -> None:
        self.sent.append(time.monotonic())
        self.requests.put(messages.CampaignManyRequest(sequence=len(self.sent), **changes))

    def receive(self) -> None:
        with connect(os.environ["ELECTD_ENDPOINT"]) as channel, suppress(grpc.RpcError):
            stub = services.ElectionServiceStub(channel)
            for answer in stub.CampaignMany(iter(self.requests.get, None)):
                self.answers.put(answer)
        self.requests.put(None)
        self.is_open = False
        if FAULT == "closes-lifeline-with-call":
            self.lifeline.close()

    def ask_to_stop(self, hold: tuple[str, int]) -> None:
        if hold in self.work and self.work[hold].drain_ends == float("inf"):
            self.work[hold].drain_ends = time.monotonic() + DRAIN
            say("asked", hold)

    def take(self, answer) -> None:
        now, self.interval = time.monotonic(), answer.heartbeat_interval.ToNanoseconds() / 1e9
        starts = {"counts-from-arrival": now, "counts-from-latest-heartbeat": self.sent[-1]}
        start = starts.get(FAULT, self.sent[answer.sequence - 1])
        deadline = start + answer.valid_for.ToNanoseconds() / 1e9 - MARGIN
        if answer.lifeline.socket and HAS_LIFELINE:
            with suppress(OSError):
                self.lifeline.connect("\0" + answer.lifeline.socket)
                self.lifeline.sendall(answer.lifeline.token)
        for hold in ((each.election, each.epoch) for each in answer.revoked):
            if hold in self.work and FAULT != "ignores-revocation":
                self.work[hold].is_extended = False
        for each in answer.stop_requested:
            self.ask_to_stop((each.election, each.epoch))
        for work in self.work.values():
            if work.is_extended and now < work.deadline:
                work.deadline = max(work.deadline, deadline)
        granted = [(each.election, each.epoch) for each in answer.granted]
        if FAULT == "resumes" and now < deadline:
            granted, self.lapsed = [*granted, *self.lapsed], set()
        for hold in granted:
            if hold[0] in NAMES or FAULT == "believes-any-name":
                self.work[hold] = Work(deadline)
                say("won", hold)

    def step(self) -> None:
        while not self.answers.empty():
            self.take(self.answers.get())
        for hold, work in list(self.work.items()):
            at, now = time.time_ns(), time.monotonic()
            if now < work.drain_ends and (now < work.deadline or FAULT == "has-no-timer"):
                say("work", hold, at)
                continue
            say("stopped", hold)
            del self.work[hold]
            self.lapsed.add(hold)
            self.send(stopped=[messages.Hold(election=hold[0], epoch=hold[1])])
        if time.monotonic() > self.sent[-1] + self.interval:
            self.send()


def watch() -> None:
    """It takes one answer from each call, and half a second without one counts as silence."""
    request, said = messages.WatchStateRequest(election=NAMES[0]), ""
    channel = connect(os.environ["ELECTD_ENDPOINT"])
    while True:
        try:
            state = next(
                services.ElectionServiceStub(channel).WatchState(request, timeout=0.5)
            ).state
            text = f"leader {state.epoch} {state.leader.name}" if state.epoch else "none"
        except grpc.RpcError:
            text = "unknown"
            if FAULT != "keeps-its-connection":
                channel.close()
                channel = connect(os.environ["ELECTD_ENDPOINT"])
        if text != said:
            os.write(1, f"{time.time_ns()} {text}\n".encode())
        said = text
        time.sleep(0.1)


def lead() -> None:
    terminations = []
    signal.signal(signal.SIGTERM, lambda *_: terminations.append(True))
    while not terminations:
        call = Call()
        while call.work or (call.is_open and not terminations):
            for hold in call.work if terminations else ():
                call.ask_to_stop(hold)
            call.step()
            time.sleep(0.005)
        call.lifeline.close()
        time.sleep(0.1)
    os._exit(0)


if __name__ == "__main__":
    {"lead": lead, "watch": watch}[COMMAND]()
