"""What only a process of its own can show: forks, signals, and the interpreter's end."""

import signal
import time
import unittest

from support import PATIENCE, Lifeline, ScriptedNode, eventually, line_of, start_python

FORK = """
import os, sys, electd
with electd.Client(sys.argv[1], lifeline=True) as client:
    with client.campaign("a") as guard:
        if child := os.fork():
            os.waitpid(child, 0)
            print("parent", guard.valid, guard.stop_requested, flush=True)
            input()
        else:
            print("child", guard.valid, guard.stop_requested, flush=True)
            try:
                client.state()
            except electd.Closed as error:
                print(error, flush=True)
"""

# The interpreter empties `sys` last, so it has freed the library by then.
SHUTDOWN = """
import os, sys, electd
class Stall:
    def __del__(self, write=os.write, read=os.read):
        write(1, b"finalising\\n")
        read(0, 1)
client, sys.stall = electd.Client(sys.argv[1], lifeline=True), Stall()
client.campaign("a").__enter__()
del client
"""

WAIT = """
import signal, sys, electd
signal.signal(signal.SIGINT, signal.default_int_handler)
with electd.Client(sys.argv[1]) as client:
    try:
        {}
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        input()
"""

UNCLOSED = """
import sys, electd
with electd.Client(sys.argv[1]).campaign("a"):
    pass
"""

OWN_STUBS = """
from google.protobuf import descriptor_pb2, descriptor_pool
import electd
own = descriptor_pb2.FileDescriptorProto(name="election.proto", package="electd.v1")
own.message_type.add(name="State")
descriptor_pool.Default().AddSerializedFile(own.SerializeToString())
"""

FREEZE = """
import asyncio, os, signal, sys, electd
async def main():
    try:
        async with electd.aio.Client(sys.argv[1]).campaign("a") as guard:
            asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGSTOP)
            print("won", flush=True)
            await asyncio.sleep(0.05)
            print("resumed", flush=True)
    except electd.Lost:
        print("lost", guard.valid, flush=True)
asyncio.run(main())
"""


class Processes(unittest.TestCase):
    def setUp(self) -> None:
        self.node, self.lifeline = ScriptedNode(self), Lifeline(self)

    def test_a_forked_child_neither_works_nor_resigns(self) -> None:
        process = start_python(self, FORK, self.node.endpoint)
        call = self.node.call()
        call.grant("a", 1, lifeline=self.lifeline.offer)
        self.assertEqual(line_of(process), "child False True")
        self.assertIn("make a new one after a fork", line_of(process))
        self.assertEqual(line_of(process), "parent True False")
        self.lifeline.accept()
        call.settle()
        self.assertEqual((call.stopped(), call.bids("a")), ([], True))
        self.assertFalse(self.lifeline.is_closed())

    def test_the_lifeline_outlasts_the_interpreter(self) -> None:
        process = start_python(self, SHUTDOWN, self.node.endpoint)
        self.node.call().grant("a", 1, lifeline=self.lifeline.offer)
        self.assertEqual(line_of(process), "finalising")
        self.lifeline.accept()
        self.assertFalse(self.lifeline.is_closed())
        process.communicate()
        eventually("the kernel closes it", self.lifeline.is_closed)
        self.assertEqual(self.node.call().stopped(), [])

    def test_ctrl_c_ends_a_wait_and_its_bid(self) -> None:
        waits = "client.campaign('a').__enter__()", "client.shards('a', 2, print)"
        for index, wait in enumerate(waits):
            self.interrupt(index, wait)

    def interrupt(self, index: int, wait: str) -> None:
        process = start_python(self, WAIT.format(wait), self.node.endpoint)
        call = self.node.call(index)
        call.until("the bid", lambda: call.bids("a"))
        process.send_signal(signal.SIGINT)
        self.assertEqual(line_of(process), "interrupted")
        call.until("the withdrawal", lambda: not call.bids("a"))

    def test_a_process_that_never_closes_its_client_still_resigns(self) -> None:
        process = start_python(self, UNCLOSED, self.node.endpoint)
        call = self.node.call()
        call.grant("a", 1)
        call.until("it resigns", lambda: call.stopped() == [("a", 1)])
        self.assertEqual(process.wait(PATIENCE), 0)

    def test_an_application_may_compile_the_same_proto(self) -> None:
        self.assertEqual(start_python(self, OWN_STUBS).wait(PATIENCE), 0)

    def test_a_task_is_not_resumed_after_a_freeze(self) -> None:
        process = start_python(self, FREEZE, self.node.endpoint)
        self.node.call().grant("a", 1, valid_for=2)
        ends = time.monotonic() + 2
        self.assertEqual(line_of(process), "won")
        eventually("the grant has ended", lambda: time.monotonic() > ends)
        process.send_signal(signal.SIGCONT)
        self.assertEqual(line_of(process), "lost False")
