"""Three supervised Redis servers and a voter on loopback, with links that can be stalled."""

import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 90
# A voter grants no more than its own, so every node needs it.
LEASE = "--lease=8s"
PASSWORD = "a test's password"
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("ELECTD_", "REDIS"))
}

# Below the ports that the kernel gives to outgoing connections.
_ports = iter(range(10_000 + os.getpid() % 40 * 200, 20_000))


def free_port():
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            # Or a child that another thread is starting would keep the port taken for a moment.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no free port")


def until(what, condition):
    """Waits for the condition's first true value. A Redis may be down or loading meanwhile."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OSError, Refused):
            if value := condition():
                return value
        time.sleep(0.05)
    raise AssertionError(f"waited in vain until {what}")


def background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class Refused(Exception):
    """An error reply."""


class Connection:
    def __init__(self, port):
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as link:
            self.stream = link.makefile("rwb", buffering=1 << 16)
        self.call("AUTH", PASSWORD)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self.stream.close()

    def send(self, *words):
        parts = "".join(f"${len(str(word))}\r\n{word}\r\n" for word in words)
        self.stream.write(f"*{len(words)}\r\n{parts}".encode())
        self.stream.flush()

    def receive(self):
        line = self.stream.readline().decode()
        if not line.endswith("\r\n"):
            raise ConnectionError("closed")
        kind, rest = line[0], line[1:-2]
        if kind == "-":
            raise Refused(rest)
        if kind == "*":
            return [self.receive() for _ in range(int(rest))]
        if kind == "$":
            return None if rest == "-1" else self.stream.read(int(rest) + 2)[:-2].decode()
        return int(rest) if kind == ":" else rest

    def call(self, *words):
        self.send(*words)
        return self.receive()


class Proxy:
    """Holds back a connection's bytes for as long as `is_stalled` says so of its source address."""

    def __init__(self, target, is_stalled):
        self.target, self.is_stalled, self.is_closed = target, is_stalled, False
        self.port = free_port()
        self.listener = socket.create_server(("127.0.0.1", self.port))
        background(self._accept)

    def _accept(self):
        while not self.is_closed:
            with suppress(OSError):
                near, (source, _) = self.listener.accept()
                background(self._connect, near, source)

    def _connect(self, near, source):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as far:
            back = background(self._copy, far, near, source)
            self._copy(near, far, source)
            back.join()

    def _copy(self, reader, writer, source):
        with suppress(OSError):
            writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := reader.recv(1 << 16):
                while self.is_stalled(source) and not self.is_closed:
                    time.sleep(0.02)
                writer.sendall(data)
        with suppress(OSError):
            writer.shutdown(socket.SHUT_WR)

    def close(self):
        self.is_closed = True
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Node:
    """One Redis. Its replication comes from an address of its own, so that a proxy can tell."""

    def __init__(self, cluster, number):
        self.cluster, self.name = cluster, f"redis-{number}"
        self.source, self.port = f"127.0.0.{10 + number}", free_port()
        self.endpoint = f"127.0.0.1:{free_port()}"
        self.is_stalled = self.is_cut_from_voter = False
        self.replication = Proxy(self.port, self._holds)
        self.voter = Proxy(cluster.voter_port, lambda _: self.is_cut_from_voter)
        (cluster.directory / self.name).mkdir()

    def _holds(self, source):
        others = (node for node in self.cluster.nodes if node.source == source)
        return self.is_stalled or any(node.is_stalled for node in others)

    def start(self):
        cluster = self.cluster
        command = [cluster.electd, "supervise", f"--voters=1=127.0.0.1:{self.voter.port}"]
        command += ["--ensemble=infra", "--election=redis", f"--name={self.name}"]
        command += [f"--address=127.0.0.1:{self.replication.port}", f"--grpc={self.endpoint}"]
        command += [LEASE, "--settle=8s", "--progress-timeout=6s"]
        command += ["--hook-timeout=60s", "--drain-timeout=60s"]
        for hook in "promote", "demote", "follow", "progress":
            command += [f"--{hook}", f'"$HOOK" {hook}']
        command += ["--", "redis-server", "--replicaof", "127.0.0.1", "0", "--save", ""]
        settings = {
            "port": self.port,
            "bind": "127.0.0.1",
            "bind-source-addr": self.source,
            "dir": self.name,
            "requirepass": PASSWORD,
            "masterauth": PASSWORD,
            "repl-diskless-sync-delay": 0,
            # Only the test moves the offsets, and only the test ends a stall.
            "repl-ping-replica-period": 3_000,
            "repl-timeout": 6_000,
            **cluster.settings,
        }
        for name, value in settings.items():
            command += [f"--{name}", str(value)]
        self.supervisor = cluster.spawn(self.name, command, self.variables())

    def variables(self):
        return {
            "HOOK": str(self.cluster.hook),
            "REDIS_LOCAL_PORT": str(self.port),
            "REDISCLI_AUTH": PASSWORD,
            "REDIS_CATCH_UP_SECONDS": "50",
        }

    def call(self, *words):
        with Connection(self.port) as connection:
            return connection.call(*words)

    def info(self, field):
        lines = self.call("INFO").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line).get(field)

    def is_primary(self):
        with suppress(OSError, Refused):
            return self.info("role") == "master"
        return False

    def follows(self, primary):
        is_linked = self.info("master_link_status") == "up"
        return is_linked and self.info("master_replid") == primary.info("master_replid")

    def steer(self, *words):
        """Starts a command of electd. What it brings about is for the caller to wait for."""
        command = [self.cluster.electd, *words, f"--endpoint={self.endpoint}"]
        return self.cluster.spawn("commands", command)

    def promotions(self):
        log = self.cluster.directory / f"{self.name}.log"
        return log.read_text(errors="replace").count("MASTER MODE enabled")


class Cluster:
    def __init__(self, electd, hook, directory: Path):
        self.electd, self.hook, self.directory = electd, hook, directory
        self.children, self.nodes, self.settings = [], [], {}

    def spawn(self, name, command, variables=None, directory=None):
        with open(self.directory / f"{name}.log", "a") as log:
            child = subprocess.Popen(
                command,
                cwd=directory or self.directory,
                env=ENVIRONMENT | (variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.children.append(child)
        return child

    def start(self, **settings):
        """Gives the primary, then the replica that has waited longest, then the other."""
        self.settings = {name.replace("_", "-"): value for name, value in settings.items()}
        self.voter_port = free_port()
        voter = [self.electd, "serve", f"--voters=1=127.0.0.1:{self.voter_port}", "--id=1", LEASE]
        self.spawn("voter", [*voter, "--election=infra", "--grpc=127.0.0.1:0", "--http=off"])
        self.nodes = [Node(self, number) for number in (1, 2, 3)]
        first, *others = self.nodes
        first.start()
        until("the first is promoted", first.is_primary)
        for node in others:
            node.start()
            until(f"{node.name} follows", lambda node=node: node.follows(first))
        return self.nodes

    def primary(self, among):
        return until("one is promoted", lambda: next(filter(Node.is_primary, among), None))

    def close(self):
        """Each keeper kills its Redis and hooks when its supervisor is gone."""
        for child in reversed(self.children):
            child.kill()
            child.wait()
        for node in self.nodes:
            node.replication.close()
            node.voter.close()
