"""How to start and steer each system, on loopback with its default settings."""

import json
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Self

from calls import channel, decode, encode
from processes import ELECTD, ROOT, TOOL, Process, first_to_say, free_address, program

CONTENDER = [sys.executable, str(ROOT / "bench/contenders.py")]
ZOOKEEPER_JARS = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar"


class System(ABC):
    size = 3
    leads: str
    """The log line of a node that has come to lead."""
    joined: str
    """The log line of a restarted node that counts again."""
    status_method: str | None = None
    wrapper: Sequence[str] = ()
    """A command to run each node under."""
    round_trip = 0.0
    """Milliseconds between any two machines. A sidecar is on its application's."""

    def __init__(self) -> None:
        # On the project's disk: /tmp may be in memory, which would hide every flush.
        self._directory = tempfile.TemporaryDirectory(dir=ROOT / "target", prefix="bench-")
        self.root = Path(self._directory.name)
        self.clients = [free_address() for _ in range(self.size)]
        self.peers = [free_address() for _ in range(self.size)]
        self.nodes: list[Process] = []
        self.helpers: list[Process] = []
        self._proxies: dict[str, str] = {}

    def from_afar(self, address: str) -> str:
        """Where another machine reaches what listens at `address`."""
        if self.round_trip and address not in self._proxies:
            self._proxies[address] = free_address()
            words = [self._proxies[address], address, f"{self.round_trip * 500:.0f}"]
            self.helpers.append(Process([TOOL, "delay", *words]))
            first_to_say(self.helpers[-1:], "^LISTENING")
        return self._proxies.get(address, address)

    def __enter__(self) -> Self:
        self.nodes = [Process([*self.wrapper, *self.command(node)]) for node in range(self.size)]
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.nodes + self.helpers:
            process.close()
        self._directory.cleanup()

    @abstractmethod
    def command(self, node: int) -> list[str]: ...

    def leader(self) -> int:
        """The last node to have said that it leads."""
        first_to_say(self.nodes, self.leads)
        return max((at, n) for n, p in enumerate(self.nodes) for at, _ in p.said(self.leads))[1]

    def restart(self, node: int) -> None:
        self.nodes[node].close()
        self.nodes[node] = Process([*self.wrapper, *self.command(node)])
        first_to_say([self.nodes[node]], self.joined)

    def hand_over(self, old: int) -> float:
        """Asks the leader to go, in the best way that the system has. Gives the time of asking."""
        return self.nodes[old].signal(signal.SIGTERM)

    def contender(self, node: int, election: str, short_timeout: bool) -> list[str]:
        """An application that prints WON, and resigns on SIGINT."""
        raise NotImplementedError

    def _timed_call(self, node: int, method: str, request: bytes) -> float:
        with channel(self.clients[node]) as connection:
            connection.unary_unary(self.status_method)(b"", timeout=10)
            call, asked = connection.unary_unary(method), monotonic()
            call(request, timeout=10)
        return asked


class Electd(System):
    leads = "INFO leading epoch="
    joined = " following "
    status_method = "/electd.v1.ElectionService/CurrentVote"

    def __init__(self, *flags: str, tls: bool = False, guests: int = 0) -> None:
        self.size = 3 + guests
        super().__init__()
        self.flags: Sequence[str] = flags
        if tls:
            subprocess.run([ELECTD, "certs", "--out", self.root], check=True, capture_output=True)
            files = {"cert": "tls.crt", "key": "tls.key", "ca": "ca.crt"}
            self.flags = [*flags, *(f"--tls-{k}={self.root / f}" for k, f in files.items())]

    def voters(self) -> str:
        peers = map(self.from_afar, self.peers[:3])
        return "--voters=" + ",".join(f"{n + 1}={peer}" for n, peer in enumerate(peers))

    def command(self, node: int) -> list[str]:
        own = [f"--id={node + 1}", f"--grpc={self.clients[node]}", "--http=127.0.0.1:0"]
        data = f"--data-dir={self.root / str(node)}"
        own += [f"--peer-listen={self.peers[node]}"]
        return [ELECTD, "serve", self.voters(), *own, data, *self.flags]

    def hand_over(self, old: int) -> float:
        successor = encode(str((old + 1) % 3 + 1).encode())
        return self._timed_call(old, "/electd.v1.ElectionService/ForceReelection", successor)

    def contender(self, node: int, election: str, short_timeout: bool) -> list[str]:
        return [TOOL, "contend", self.clients[node]]


class Etcd(System):
    leads = "became leader at term"
    joined = "ready to serve client requests"
    status_method = "/etcdserverpb.Maintenance/Status"

    def command(self, node: int) -> list[str]:
        client, peers = f"http://{self.clients[node]}", list(map(self.from_afar, self.peers))
        return [
            program("etcd"),
            f"--name=n{node}",
            f"--data-dir={self.root / str(node)}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls=http://{self.peers[node]}",
            f"--initial-advertise-peer-urls=http://{peers[node]}",
            "--initial-cluster=" + ",".join(f"n{n}=http://{p}" for n, p in enumerate(peers)),
        ]

    def hand_over(self, old: int) -> float:
        with channel(self.clients[(old + 1) % 3]) as connection:
            header = decode(connection.unary_unary(self.status_method)(b"", timeout=10))[1]
        member = encode(decode(header)[2])
        return self._timed_call(old, "/etcdserverpb.Maintenance/MoveLeader", member)

    def contender(self, node: int, election: str, short_timeout: bool) -> list[str]:
        if short_timeout:  # etcdctl's lease is fixed at 60 s.
            return [*CONTENDER, "etcd", self.clients[node], election]
        return [program("etcdctl"), f"--endpoints={self.clients[node]}", "elect", election, "WON"]


class ZooKeeper(System):
    leads = "changed: leading - broadcast"
    joined = "changed: following - broadcast"

    def __init__(self) -> None:
        super().__init__()
        self.quorum = [free_address() for _ in self.peers]

    def server(self, node: int, seen_from: int) -> str:
        own = self.quorum[node], self.peers[node]
        quorum, election = own if node == seen_from else map(self.from_afar, own)
        return f"server.{node + 1}={quorum}:{election.split(':')[1]};{self.clients[node]}"

    def command(self, node: int) -> list[str]:
        data = self.root / str(node)
        data.mkdir(exist_ok=True)
        (data / "myid").write_text(str(node + 1))
        settings = ["tickTime=2000", "initLimit=10", "syncLimit=5", "admin.enableServer=false"]
        settings += [self.server(other, node) for other in range(self.size)]
        (data / "zoo.cfg").write_text("\n".join([*settings, f"dataDir={data}"]))
        return [
            program("java"),
            "-Xmx1000m",
            "-Dzookeeper.jmx.log4j.disable=true",
            "-cp",
            ZOOKEEPER_JARS,
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            str(data / "zoo.cfg"),
        ]

    def contender(self, node: int, election: str, short_timeout: bool) -> list[str]:
        return [*CONTENDER, "zookeeper", self.clients[node], election]


class Lease(System):
    """Two kube-schedulers, which elect with client-go's defaults, and an API server for them."""

    size = 2
    leads = "(?i)successfully acquired lease"
    joined = "(?i)attempting to acquire leader lease"

    def __enter__(self) -> Self:
        store, peer, server = (
            f"http://{free_address()}",
            f"http://{free_address()}",
            free_address(),
        )
        key, tokens = self.root / "accounts.key", self.root / "tokens"
        subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
        tokens.write_text("bench,bench,bench,system:masters\n")
        cluster = {"server": f"https://{server}", "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": {"token": "bench"}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "current-context": "bench",
        }
        (self.root / "kubeconfig").write_text(json.dumps(config))
        etcd = [f"--data-dir={self.root / 'etcd'}", f"--listen-peer-urls={peer}"]
        etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
        api = [
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={server.split(':')[1]}",
            f"--cert-dir={self.root}",
            f"--token-auth-file={tokens}",
            "--service-account-issuer=bench",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        ]
        self.helpers += [
            Process([program("etcd"), *etcd]),
            Process([program("kube-apiserver"), *api]),
        ]
        return super().__enter__()

    def command(self, node: int) -> list[str]:
        flags = ["--leader-elect", "--secure-port=0", f"--kubeconfig={self.root / 'kubeconfig'}"]
        return [program("kube-scheduler"), *flags]
