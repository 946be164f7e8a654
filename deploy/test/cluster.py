"""What the end-to-end scenarios stand on: a namespace, a referee, and partitions."""

import itertools
import json
import shlex
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager
from http.client import HTTPException
from urllib.error import HTTPError

PATIENCE = 150  # Seconds. A DNS cache alone can take 30.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run(*words, stdin=None, check=True):
    done = subprocess.run(
        list(map(str, words)), input=stdin, check=False, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, f"{words}: {done.stdout}{done.stderr}"
    return done.stdout if check else done.stdout + done.stderr


def eventually(what, probe):
    give_up = time.monotonic() + PATIENCE
    while True:
        began = time.monotonic()
        if found := probe():
            return found
        assert time.monotonic() < give_up, f"timed out waiting for {what}"
        # A probe that starts kubectl is dear, and would starve the pods that it waits for.
        time.sleep(min(max(0.1, time.monotonic() - began), 1))


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def has_node(pod):
    spec = json.dumps(pod["spec"])
    return "electd-http" in spec or '"name": "electd"' in spec


class Namespace:
    """One scenario's own, under the restricted Pod Security level.

    A referee asks each of its electd pods continuously.
    """

    def __init__(self, name, options):
        self.name, self.options = f"electd-e2e-{name}", options
        self.expects_leader, self.began = True, time.monotonic()
        self.api = f"{options.proxy}/api/v1/namespaces/{self.name}"
        self.addresses = {}  # By pod.
        self.states = {}  # By pod: when it was last asked with success, and its answer.
        self.claims = []  # When a pod answered "leader".
        self.leaders = {}  # By epoch.
        self.violations = []
        self.lock, self.closed = threading.Lock(), threading.Event()

    def __enter__(self):
        run("kubectl", "create", "namespace", self.name)
        self.kubectl(
            "label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted"
        )
        threading.Thread(target=self._find_pods, daemon=True).start()
        return self

    def __exit__(self, failure, *_):
        self.closed.set()
        if failure:
            print(self.kubectl("get", "pods,events", "--output=wide", check=False)[-6000:])
            for pod in self.pods():
                print(pod, self.kubectl("logs", pod, "--all-containers", "--tail=12", check=False))
        self.kubectl("delete", "namespace", self.name, "--wait=false")
        assert not self.violations, self.violations
        assert failure or self.claims or not self.expects_leader, "the referee heard of no leader"

    def sibling(self, suffix):
        return Namespace(f"{self.name.removeprefix('electd-e2e-')}-{suffix}", self.options)

    def say(self, text):
        print(f"{self.name}: {text} ({time.monotonic() - self.began:.0f} s)", flush=True)

    def kubectl(self, *words, **options):
        return run("kubectl", "--namespace", self.name, *words, **options)

    def helm(self, *words, **options):
        return run("helm", "--namespace", self.name, *words, **options)

    def fetch(self, path):
        with OPENER.open(f"{self.api}/{path}", timeout=20) as answer:
            return answer.read()

    def get(self, path):
        return json.loads(self.fetch(path))

    def object(self, name):
        return json.loads(self.kubectl("get", name, "-ojson"))

    def claim_ids(self):
        claims = self.get("persistentvolumeclaims")["items"]
        return {claim["metadata"]["name"]: claim["metadata"]["uid"] for claim in claims}

    def evict(self, pod):
        """As a drain does. Gives whether that was allowed."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.name}/pods/{pod}/eviction"
        request = urllib.request.Request(self.options.proxy + path, json.dumps(eviction).encode())
        request.add_header("Content-Type", "application/json")
        try:
            OPENER.open(request, timeout=20).close()
        except HTTPError as refusal:
            assert refusal.code == 429, refusal
            return False
        return True

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.get("pods")["items"]}

    def members(self):
        """The pods that run an electd node."""
        return {name: pod for name, pod in self.pods().items() if has_node(pod)}

    def ip(self, pod):
        return self.pods()[pod]["status"].get("podIP")

    def log(self, pod):
        lines = self.kubectl("logs", pod, "-c", "electd").splitlines()
        return [json.loads(line) for line in lines]

    def _find_pods(self):
        try:
            while not self.closed.is_set():
                self._watch_pods()
                self.closed.wait(0.1)
        except Exception as error:  # noqa: BLE001 - the scenario must fail for any
            self.violations.append(f"the referee no longer hears of new pods: {error!r}")

    def _watch_pods(self):
        """Until the API server ends the watch, which it may do at any time."""
        listed = self.get("pods")
        for name in self.addresses.keys() - {pod["metadata"]["name"] for pod in listed["items"]}:
            del self.addresses[name]
        for pod in listed["items"]:
            self._follow(pod, is_gone=False)
        version = listed["metadata"]["resourceVersion"]
        with OPENER.open(f"{self.api}/pods?watch=1&resourceVersion={version}") as events:
            for event in map(json.loads, events):
                if event["type"] == "ERROR":
                    return self.say(f"watching anew: {event['object']['message']}")
                self._follow(event["object"], is_gone=event["type"] == "DELETED")

    def _follow(self, pod, is_gone):
        name, address = pod["metadata"]["name"], pod["status"].get("podIP")
        if is_gone or not address:
            self.addresses.pop(name, None)
        elif has_node(pod) and self.addresses.get(name) != address:
            self.addresses[name] = address
            threading.Thread(target=self._ask, args=[name, address], daemon=True).start()

    def _ask(self, pod, address):
        server = f"{self.api}/pods/{pod}:4040/proxy"
        if self.options.direct:
            server = f"http://{address}:4040"
        while self.addresses.get(pod) == address and not self.closed.wait(0.1):
            with self.lock:
                seen, asked = max(self.leaders, default=0), time.monotonic()
            try:
                with OPENER.open(f"{server}/state", timeout=1) as answer:
                    state = json.load(answer)
            except (OSError, HTTPException):
                continue
            with self.lock:
                self.states[pod] = (asked, state)
                if leader := state["leader"]:
                    first = self.leaders.setdefault(state["epoch"], leader["name"])
                    if first != leader["name"] or (state["is_leader"] and state["epoch"] < seen):
                        self.violations.append(f"after epoch {seen} was seen: {state}")
                if state["is_leader"]:
                    self.claims.append(asked)

    def state(self, pod):
        """The pod's next answer."""
        now = time.monotonic()
        eventually(f"an answer from {pod}", lambda: self.states.get(pod, [0])[0] > now)
        return self.states[pod][1]

    def leader(self, above=0):
        """The next pod to answer that it leads an epoch above the given one, and that epoch."""
        now = time.monotonic()

        def found():
            fresh = [(p, state) for p, (at, state) in list(self.states.items()) if at > now]
            leading = [(p, s["epoch"]) for p, s in fresh if s["is_leader"] and s["epoch"] > above]
            return leading[0] if leading else None

        return eventually(f"a leader above epoch {above}", found)

    def settled(self, count):
        """Waits until exactly `count` nodes are there, ready, and agree. Gives leader and epoch."""

        def agreed():
            members, states = self.members(), dict(self.states)
            if len(members) != count or not all(map(is_ready, members.values())):
                return False
            answers = [states.get(pod, (0, {})) for pod in members]
            fresh = all(at > time.monotonic() - 1 for at, _ in answers)
            return fresh and {state["epoch"] for _, state in answers} == {
                max(self.leaders, default=-1)
            }

        eventually(f"{count} ready nodes that agree", agreed)
        return self.leader()

    @contextmanager
    def without_a_gap(self, what):
        """Somebody must answer "leader" throughout, but for the moments of a handover."""
        self.leader()
        since = len(self.claims) - 1
        yield
        self.leader()
        gap = max(b - a for a, b in itertools.pairwise(sorted(self.claims[since:])))
        self.say(f"{what}: at most {gap:.3f} s passed between two answers of 'leader'")
        assert gap < 1

    @contextmanager
    def dropping(self, **rules_by_hook):
        """Drops packets on the cluster's node, by nftables rules for each hook."""
        table, nft = f"inet {self.name}", shlex.split(self.options.nft)
        chains = [
            f"chain {hook} {{\n type filter hook {hook} priority -10\n"
            + "".join(f"{rule} drop\n" for rule in rules)
            + "}\n"
            for hook, rules in rules_by_hook.items()
        ]
        run(*nft, "-f", "-", stdin=f"table {table} {{\n{''.join(chains)}}}\n")
        try:
            yield
        finally:
            run(*nft, f"delete table {table}")
