"""A real node, a scripted one, and ways to wait for a condition."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

import electd
import grpc
from electd import _messages

# Only a failing test waits this long.
PATIENCE = 20.0

T = TypeVar("T")


def eventually(what: str, condition: Callable[[], T | None]) -> T:
    gives_up = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        if time.monotonic() > gives_up:
            raise AssertionError(f"never happened: {what}")
        time.sleep(0.002)
    return outcome


def in_background(job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except (electd.Error, AssertionError) as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def start_python(test: unittest.TestCase, script: str, *arguments: str) -> subprocess.Popen[str]:
    command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    test.enterContext(process)
    watchdog = threading.Timer(PATIENCE, process.kill)
    watchdog.start()
    test.addCleanup(watchdog.cancel)
    test.addCleanup(process.kill)
    return process


def line_of(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return str(process.stdout.readline().strip())


def start_node(test: type[unittest.TestCase]) -> str:
    """A lone voter, whose own election is `own`. Returns its endpoint."""
    folder = test.enterClassContext(tempfile.TemporaryDirectory())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A space and a percent sign, which gRPC's URIs would garble.
    endpoint = f"unix:{folder}/a %41.sock"
    command = [os.environ["ELECTD"], "serve", f"--voters=1=127.0.0.1:{port}", "--id=1"]
    command += ["--name=one", "--election=own", "--candidate=campaign", "--lease=2s", "--http=off"]
    command += [f"--grpc={endpoint}", f"--data-dir={folder}/data", "--log-level=error"]
    node = test.enterClassContext(subprocess.Popen(command))
    test.addClassCleanup(node.kill)
    eventually("the node listens", lambda: os.path.exists(endpoint.removeprefix("unix:")))
    return endpoint


class Call:
    """One `CampaignMany` call to the scripted node."""

    def __init__(self, requests: Iterator[_messages.CampaignManyRequest]) -> None:
        self.requests: list[_messages.CampaignManyRequest] = []
        self.answers: SimpleQueue[_messages.CampaignManyResponse | None] = SimpleQueue()
        threading.Thread(target=self._read, args=(requests,), daemon=True).start()

    def _read(self, requests: Iterator[_messages.CampaignManyRequest]) -> None:
        try:
            for request in requests:
                self.requests.append(request)
        except grpc.RpcError:
            pass
        self.end()

    def end(self) -> None:
        self.answers.put(None)

    def answer(self, valid_for: float = 60, **fields: Any) -> None:
        sequence = eventually("a request", lambda: len(self.requests))
        lasts = {"seconds": int(valid_for), "nanos": int(valid_for % 1 * 1e9)}
        usual: dict[str, Any] = {
            "sequence": sequence,
            "valid_for": lasts,
            "heartbeat_interval": {"nanos": 10**7},
        }
        self.answers.put(_messages.CampaignManyResponse(**usual | fields))

    def grant(self, name: str, epoch: int, valid_for: float = 60, **fields: Any) -> None:
        self.until(f"a bid for {name}", lambda: self.bids(name))
        self.answer(valid_for, granted=[{"election": name, "epoch": epoch}], **fields)

    def until(self, what: str, condition: Callable[[], object]) -> None:
        """Answers meanwhile, so that the client may send, but extends nothing."""

        def is_met() -> object:
            self.answer(0)
            return condition()

        eventually(what, is_met)

    def settle(self) -> None:
        """Waits until the client has sent what it had to say."""
        enough = len(self.requests) + 5
        self.until("more heartbeats", lambda: len(self.requests) >= enough)

    def bids(self, name: str) -> bool:
        stands = False
        for request in self.requests:
            stands &= name not in request.withdrawn
            stands |= any(bid.election == name for bid in request.bids)
        return stands

    def stopped(self) -> list[tuple[str, int]]:
        return [(hold.election, hold.epoch) for each in self.requests for hold in each.stopped]


class ScriptedNode:
    """Serves `CampaignMany` unless it is old, and the methods in `replies`."""

    def __init__(self, test: unittest.TestCase, is_old: bool = False, **replies: object) -> None:
        self._test = test
        self.calls: list[Call] = []
        self.asked: list[str] = []
        handlers = {name: self._reply(name, reply) for name, reply in replies.items()}
        if not is_old:
            handlers["CampaignMany"] = grpc.stream_stream_rpc_method_handler(
                self._campaign,
                _messages.CampaignManyRequest.FromString,
                _messages.CampaignManyResponse.SerializeToString,
            )
        service = grpc.method_handlers_generic_handler("electd.v1.ElectionService", handlers)
        self._server = grpc.server(ThreadPoolExecutor(8), [service])
        self.endpoint = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        test.addCleanup(self.stop)

    def stop(self) -> None:
        self._server.stop(None).wait()

    def client(self, lifeline: bool = False) -> electd.Client:
        client = electd.Client(self.endpoint, lifeline=lifeline)
        self._test.addCleanup(client.stop)
        return client

    def call(self, index: int = 0) -> Call:
        return eventually("a call", lambda: self.calls[index:])[0]

    def _campaign(self, requests: Any, _: object) -> Iterator[object]:
        self.calls.append(call := Call(requests))
        yield from iter(call.answers.get, None)

    def _reply(self, name: str, reply: Any) -> Any:
        def handle(*_: object) -> Any:
            self.asked.append(name)
            return reply.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)


class Lifeline:
    """The node's end of one."""

    def __init__(self, test: unittest.TestCase) -> None:
        name = f"electd-test-{secrets.token_hex(8)}"
        self.offer = {"socket": name, "token": b"secret"}
        self._test = test
        self._listener = test.enterContext(socket.socket(socket.AF_UNIX))
        self._listener.bind("\0" + name)
        self._listener.listen()
        self._listener.setblocking(False)

    def accept(self) -> None:
        """Fails unless the client has already attached it."""
        self._socket = self._test.enterContext(self._listener.accept()[0])
        self._socket.setblocking(False)
        self._test.assertEqual(self._socket.recv(100), self.offer["token"])

    def is_closed(self) -> bool:
        try:
            return not self._socket.recv(1)
        except BlockingIOError:
            return False
