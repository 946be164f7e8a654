"""A gRPC proxy between a driver and its node. It tampers with answers, and notes what they grant.

A heartbeat is stamped after the client sent it, and before the node heard it. So the deadline that
is counted from that stamp is never before the client's, and never after the node's.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc
from processes import Hold, clock

from api import SERVICE, connect, messages, services

FOREIGN = "another-election"


@dataclass
class Answer:
    message: Any
    arrived: int
    holds: frozenset[Hold] = frozenset()
    """Those that it extends, until `deadline`."""
    deadline: int = 0
    is_plain: bool = False
    """It carries no change, so it may be overtaken."""


@dataclass(eq=False)
class Call:
    upstream: Any = None
    has_ended: bool = False
    waiting: deque[Answer] = field(default_factory=deque)
    ready: deque[Answer] = field(default_factory=deque)
    heartbeats: dict[int, int] = field(default_factory=dict)
    holds: frozenset[Hold] = frozenset()
    deadline: int = 0
    last_said: object = None
    hidden_stops: list[Hold] = field(default_factory=list)
    election: str = ""


class Proxy:
    def __init__(self, target: str) -> None:
        self.delay = 0
        """For how long each answer waits, in nanoseconds."""
        self.withholds = False
        """Answers wait until this is cleared. Requests, and HTTP/2's pings, go on."""
        self.swaps = False
        """Answers that carry no change go in pairs, the newer first."""
        self.hides_stops = False
        """Until this is cleared, the node does not hear what has stopped, and goes on granting it."""
        self.misnames = False
        """Answers are about another election."""
        self.revoked: set[Hold] = set()
        """These are revoked, whatever the node says."""

        self.stopped: set[Hold] = set()
        """What the client has reported."""
        self.opened = 0
        """How many streams the client has opened."""
        self.delivered = 0
        self.delivered_before_misnaming: int | None = None
        self._grants: dict[Hold, list[tuple[int, int]]] = {}
        self._calls: set[Call] = set()
        self._is_cut = False
        self._changed = threading.Condition()
        self._log: deque[str] = deque(maxlen=60)

        self._channel = connect(target)
        self._node = services.ElectionServiceStub(self._channel)
        self._threads = ThreadPoolExecutor(64)
        methods = messages.DESCRIPTOR.services_by_name["ElectionService"].methods
        handlers = {method.name: self._handler(method) for method in methods}
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(SERVICE, handlers)],
            # A node takes pings at any rate.
            options=[("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0)],
        )
        self.endpoint = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self) -> None:
        self.cut()
        self._server.stop(0).wait()
        self._channel.close()
        self._threads.shutdown(wait=False)

    def cut(self) -> None:
        """Breaks off every call at both ends, and refuses new ones."""
        with self._changed:
            self._is_cut = True
            self._changed.notify_all()

    def mend(self) -> None:
        self._is_cut = False

    def withheld(self) -> int:
        """The most answers that wait on one call."""
        with self._changed:
            return max((len(call.waiting) for call in self._calls), default=0)

    def let_through(self, count: int) -> None:
        """Delivers the oldest answers that wait, the newest first unless they carry a change."""
        with self._changed:
            for call in self._calls:
                answers = [call.waiting.popleft() for _ in range(min(count, len(call.waiting)))]
                is_plain = all(answer.is_plain for answer in answers)
                call.ready.extend(reversed(answers) if is_plain else answers)
            self._changed.notify_all()

    def deadline(self, hold: Hold, began: int) -> int:
        """Until when work that began then may go on. An answer that came too late revives nothing."""
        deadline = 0
        with self._changed:
            for delivered, until in self._grants.get(hold, []):
                if delivered <= max(began, deadline):
                    deadline = max(deadline, until)
        return deadline

    def log(self) -> list[str]:
        with self._changed:
            return list(self._log)

    def _handler(self, method):
        if method.client_streaming:
            make, behaviour = grpc.stream_stream_rpc_method_handler, self._campaign
        elif method.server_streaming:
            make, behaviour = grpc.unary_stream_rpc_method_handler, self._watch
        else:
            make, behaviour = grpc.unary_unary_rpc_method_handler, self._ask
        return make(
            partial(behaviour, getattr(self._node, method.name)),
            getattr(messages, method.input_type.name).FromString,
            getattr(messages, method.output_type.name).SerializeToString,
        )

    def _ask(self, method, request, context):
        try:
            answer = method(request, timeout=120)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        if request.election:
            self._misname(answer)
        return answer

    def _watch(self, method, request, context) -> Iterator[Any]:
        return self._relay(Call(), partial(method, request), context)

    def _campaign(self, method, requests, context) -> Iterator[Any]:
        call = Call()
        return self._relay(call, partial(method, self._requests(call, requests)), context)

    def _requests(self, call: Call, requests) -> Iterator[Any]:
        try:
            for request in requests:
                with self._changed:
                    call.heartbeats.setdefault(request.sequence, time.time_ns())
                    self._filter_stops(call, request)
                yield request
        except grpc.RpcError:
            return

    def _filter_stops(self, call: Call, request) -> None:
        is_many = isinstance(request, messages.CampaignManyRequest)
        if is_many:
            stops = [Hold(hold.election, hold.epoch) for hold in request.stopped]
        else:
            stops = [Hold(call.election, request.stopped_epoch)] if request.stopped_epoch else []
        self.stopped.update(stops)
        if self.hides_stops:
            call.hidden_stops += stops
            request.ClearField("stopped" if is_many else "stopped_epoch")
            return
        for name, epoch in call.hidden_stops:
            if is_many:
                request.stopped.add(election=name, epoch=epoch)
            else:
                request.stopped_epoch = max(request.stopped_epoch, epoch)
        call.hidden_stops.clear()

    def _relay(self, call: Call, open_upstream, context) -> Iterator[Any]:
        if self._is_cut:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the proxy is cut")
        call.upstream = open_upstream()
        if not context.add_callback(call.upstream.cancel):
            call.upstream.cancel()
        with self._changed:
            self._calls.add(call)
            self.opened += 1
        threading.Thread(target=self._receive, args=[call], daemon=True).start()
        try:
            # A node sends its headers at once, and a client may wait for them.
            context.send_initial_metadata(())
            while answer := self._next(call, context):
                yield answer.message
        finally:
            call.upstream.cancel()
            with self._changed:
                self._calls.discard(call)
        if call.upstream.code() == grpc.StatusCode.CANCELLED:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the proxy is cut")
        if call.upstream.code() != grpc.StatusCode.OK:
            context.abort(call.upstream.code(), call.upstream.details())

    def _receive(self, call: Call) -> None:
        try:
            for message in call.upstream:
                with self._changed:
                    call.waiting.append(self._take(call, message))
                    self._changed.notify_all()
        except grpc.RpcError:
            pass
        finally:
            with self._changed:
                call.has_ended = True
                self._changed.notify_all()

    def _take(self, call: Call, message) -> Answer:
        """Works out what an answer means, in the order in which the node gave them."""
        self._misname(message)
        if isinstance(message, messages.CampaignResponse):
            call.election = message.election
            if Hold(message.election, message.epoch) in self.revoked:
                message.epoch, message.stop_requested = 0, False
                message.valid_for.Clear()
            call.holds = frozenset([Hold(message.election, message.epoch)] if message.epoch else [])
            said = (message.epoch, message.stop_requested)
            is_plain, call.last_said = said == call.last_said, said
        elif isinstance(message, messages.CampaignManyResponse):
            for name, epoch in call.holds & self.revoked:
                message.revoked.add(election=name, epoch=epoch)
            call.holds |= {Hold(hold.election, hold.epoch) for hold in message.granted}
            call.holds -= {Hold(hold.election, hold.epoch) for hold in message.revoked}
            changes = [message.granted, message.revoked, message.stop_requested, message.refused]
            is_plain = not any(changes) and not message.HasField("lifeline")
        else:
            return Answer(message, time.time_ns())
        until = call.heartbeats.get(message.sequence, 0) + message.valid_for.ToNanoseconds()
        call.deadline = max(call.deadline, until)
        return Answer(message, time.time_ns(), call.holds, call.deadline, is_plain)

    def _misname(self, message) -> None:
        if not self.misnames:
            return
        if isinstance(message, messages.CampaignManyResponse):
            parts = [*message.granted, *message.stop_requested, *message.revoked]
        elif isinstance(message, messages.WatchElectionsResponse):
            parts = list(message.leaderships)
        else:
            parts = [getattr(message, "state", message)]
        for part in parts:
            part.election = FOREIGN
        if parts and self.delivered_before_misnaming is None:
            self.delivered_before_misnaming = self.delivered

    def _next(self, call: Call, context) -> Answer | None:
        with self._changed:
            while context.is_active() and not self._is_cut:
                self._release(call)
                if call.ready:
                    return self._deliver(call.ready.popleft())
                if call.has_ended and not call.waiting and not self.withholds:
                    break
                # The cases set plain attributes, which wake nobody.
                self._changed.wait(0.02)
        return None

    def _release(self, call: Call) -> None:
        waiting = call.waiting
        if self.withholds or not waiting or time.time_ns() < waiting[0].arrived + self.delay:
            return
        if self.swaps and waiting[0].is_plain and not call.has_ended:
            if len(waiting) < 2:
                return
            if waiting[1].is_plain:
                waiting[0], waiting[1] = waiting[1], waiting[0]
                call.ready.append(waiting.popleft())
        call.ready.append(waiting.popleft())

    def _deliver(self, answer: Answer) -> Answer:
        now = time.time_ns()
        self.delivered += 1
        for hold in answer.holds:
            self._grants.setdefault(hold, []).append((now, answer.deadline))
        if hasattr(answer.message, "sequence"):
            holds = ", ".join(map(str, sorted(answer.holds)))
            grant = f"{holds} until {clock(answer.deadline)}" if holds else "nothing"
            self._log.append(f"{clock(now)} answer {answer.message.sequence} grants {grant}")
        return answer
