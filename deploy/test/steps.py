"""What several scenarios do, as a user would."""

import json
import re
import shlex
from pathlib import Path

from cluster import eventually, is_ready, run

DEPLOY = Path(__file__).resolve().parent.parent
CHART = DEPLOY / "helm/electd"
CONFINED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def image_values(space):
    repository, tag = space.options.image.rsplit(":", 1)
    return {"image": {"repository": repository, "tag": tag}}


def install(space, *flags, release="web", chart=CHART, check=True, **values):
    values = json.dumps({**image_values(space), **values})
    words = ["upgrade", "--install", release, chart, "-f", "-", *flags]
    return space.helm(*words, stdin=values, check=check)


def render(space, *flags, release="web", chart=CHART, check=True, **values):
    values = json.dumps({**image_values(space), **values})
    return space.helm("template", release, chart, "-f", "-", *flags, stdin=values, check=check)


def shell(commands, space=None):
    """Runs commands of the docs from the repository's root, by default in that namespace."""
    setup = [f"cd {shlex.quote(str(DEPLOY.parent))}"] + [
        f'{tool}() {{ command {tool} --namespace {space.name} "$@"; }}'
        for tool in ("kubectl", "helm")
        if space
    ]
    return run("bash", "-euo", "pipefail", "-c", "\n".join([*setup, commands]))


def blocks(page, heading, language):
    """The code under a heading of the docs."""
    section = (DEPLOY.parent / "docs" / page).read_text().split(f"## {heading}\n")[1]
    return re.findall(f"```{language}\n(.*?)```", section.split("\n## ")[0], re.DOTALL)


def start_pod(space, name, *arguments):
    """A pod outside the election, without its certificate."""
    container = {"name": name, "image": space.options.image, "args": arguments}
    spec = {"restartPolicy": "Never", "containers": [{**container, "securityContext": CONFINED}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    space.kubectl("create", "-f", "-", stdin=json.dumps(pod))


def await_log(space, pod, text, container=None, count=1):
    def is_logged():
        try:
            log = space.fetch(f"pods/{pod}/log?container={container or pod}")
        except OSError:  # It has not started.
            return False
        return log.count(text.encode()) >= count

    eventually(f"{text!r} in the log of {pod}", is_logged)


def await_leader_service(space, leader, service="web-electd-leader"):
    def selected():
        slices = space.kubectl(
            "get", "endpointslices", "-l", f"kubernetes.io/service-name={service}", "-ojson"
        )
        ends = [end for item in json.loads(slices)["items"] for end in item["endpoints"] or []]
        return [end["targetRef"]["name"] for end in ends]

    eventually(f"the leader Service to select {leader}", lambda: selected() == [leader])


def await_rollout(space, *workloads):
    for workload in workloads:
        space.kubectl("rollout", "status", workload, "--timeout=200s")


def roll(space, workload):
    space.kubectl("rollout", "restart", workload)
    await_rollout(space, workload)


def await_voters(space, pod, count):
    """Until that voter says that a list of so many is in force."""

    def has_finished():
        text = space.kubectl("exec", pod, "-c", "electd", "--", "/electd", "status", check=False)
        found = re.search(r"changing the voters from .* to \[(.*)\]: finished", text)
        return found and len(found[1].split(",")) == count

    eventually(f"a list of {count} voters", has_finished)


def break_node(space, pod):
    """Its container cannot start again until the pod is deleted."""
    space.kubectl("set", "image", f"pod/{pod}", "electd=localhost/missing:0")
    eventually("it to go down", lambda: not is_ready(space.pods()[pod]))
