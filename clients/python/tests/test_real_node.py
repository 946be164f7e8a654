"""Against the binary that ELECTD names."""

import asyncio
import socket
import tempfile
import time
import unittest
from collections.abc import Callable
from queue import SimpleQueue

import electd
from support import PATIENCE, in_background, start_node


class RealNode(unittest.TestCase):
    endpoint: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.endpoint = start_node(cls)

    def setUp(self) -> None:
        self.client = self.enterContext(electd.Client(self.endpoint, lifeline=True))

    def assert_in_turns(self, epochs: list[int], count: int) -> None:
        """Each block has noted its epoch on entering, and again on leaving."""
        self.assertEqual(epochs, sorted(list(set(epochs)) * 2))
        self.assertEqual(len(epochs), 2 * count)

    def test_threads_take_turns_under_either_name_of_the_own_election(self) -> None:
        epochs = []

        def work(name: str) -> None:
            with self.client.campaign(name, timeout=PATIENCE) as guard:
                epochs.append(guard.epoch)
                self.assertEqual(self.client.state(name).election, guard.election)
                epochs.append(guard.epoch)

        def start(name: str) -> Callable[[float], None]:
            return in_background(lambda: work(name)).result

        for join in [start(name) for name in ("", "own") * 3]:
            join(PATIENCE)
        self.assert_in_turns(epochs, 6)

    def test_tasks_of_two_clients_take_turns(self) -> None:
        epochs = []

        async def work(client: electd.aio.Client) -> None:
            async with client.campaign("tasks", timeout=PATIENCE) as guard:
                epochs.append(guard.epoch)
                self.assertEqual((await client.state("tasks")).epoch, guard.epoch)
                epochs.append(guard.epoch)

        async def main() -> None:
            async with (
                electd.aio.Client(self.endpoint) as one,
                electd.aio.Client(self.endpoint) as two,
            ):
                await asyncio.gather(*map(work, [one, two] * 20))

        asyncio.run(main())
        self.assert_in_turns(epochs, 40)

    def test_a_second_client_waits_for_the_own_election(self) -> None:
        with electd.Client(self.endpoint) as other:
            with self.client.campaign(timeout=PATIENCE) as guard:
                self.assertRaises(electd.Timeout, other.campaign(timeout=0.3).__enter__)
            with other.campaign(timeout=PATIENCE) as later:
                self.assertGreater(later.epoch, guard.epoch)

    def test_a_shard_that_fails_is_started_again_after_a_pause(self) -> None:
        starts: SimpleQueue[tuple[int, float]] = SimpleQueue()

        def work(_: electd.Shard, guard: electd.Guard) -> None:
            starts.put((guard.epoch, time.monotonic()))
            raise OSError("on purpose")

        with self.assertLogs("electd", "ERROR"):
            began = time.monotonic()
            sharing = in_background(lambda: self.client.shards("group", 1, work))
            first, second = starts.get(timeout=PATIENCE), starts.get(timeout=PATIENCE)
            self.assertRaises(ValueError, self.client.campaign("group").__enter__)
            self.client.close()
            sharing.result(PATIENCE)
        self.assertGreater(second[0], first[0])
        self.assertGreater(second[1], began + 0.5)

    def test_closing_from_inside_a_block_asks_it_to_stop(self) -> None:
        watch = self.client.watch("closing")
        next(watch)
        with self.client.campaign("closing", timeout=PATIENCE) as guard:
            waiting = in_background(self.client.campaign("closing").__enter__)
            self.client.close()
            self.assertEqual((guard.sleep(), guard.valid), (False, True))
        self.assertRaises(electd.Closed, waiting.result, PATIENCE)
        self.assertRaises(electd.Closed, self.client.state)
        self.assertEqual(list(watch), [])

    def test_the_nodes_refusal_is_not_taken_for_its_absence(self) -> None:
        self.client.report_progress("vacant", 7)
        with self.assertRaises(electd.Refused) as caught:
            self.client.reelect("vacant")
        self.assertEqual(caught.exception.code, "UNAVAILABLE")


class Mistakes(unittest.TestCase):
    def setUp(self) -> None:
        closed = self.enterContext(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{closed.getsockname()[1]}"
        self.client = self.enterContext(electd.Client(self.endpoint))

    def test_an_absent_node_is_named(self) -> None:
        cause = f"cannot reach electd at {self.endpoint}"
        self.assertRaisesRegex(electd.Unreachable, cause, self.client.state)
        with self.assertLogs("electd"):
            self.assertIsNone(next(self.client.watch("a")))
            self.assertRaisesRegex(TimeoutError, cause, self.client.campaign(timeout=1).__enter__)

    def test_bad_arguments_are_named(self) -> None:
        client, empty = self.client, self.enterContext(tempfile.NamedTemporaryFile()).name

        def with_tls(ensemble: str = "a", key: str | None = None) -> object:
            return electd.Client(
                self.endpoint, tls=electd.TLS(ca=empty, ensemble=ensemble, key=key)
            )

        mistakes: dict[str, Callable[[], object]] = {
            "is not host:port or unix:PATH": lambda: electd.Client("no port"),
            "'unix:' is not": lambda: electd.Client("unix:"),
            "needs a CA": lambda: electd.Client(f"https://{self.endpoint}"),
            "cannot use the CA": with_tls,
            "cannot be in a certificate": lambda: with_tls(ensemble=""),
            "both `cert` and `key`": lambda: with_tls(key=empty),
            "control character": lambda: client.campaign("a\n"),
            "longer than 253 bytes": lambda: client.watch("é" * 127),
            "timeout must be zero or more": lambda: client.campaign("a", timeout=float("nan")),
            "count of shards must be from 1": lambda: client.shards("g", 0, print),
            "successor is empty": lambda: client.reelect(successor=" "),
            "if_epoch must be from 1": lambda: client.reelect(if_epoch=0),
            "progress must be from 0": lambda: client.report_progress("a", -1),
        }
        for cause, mistake in mistakes.items():
            self.assertRaisesRegex(ValueError, cause, mistake)
