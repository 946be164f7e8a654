#!/usr/bin/env python3
"""End-to-end tests of the image, the chart and the plain manifests, on the cluster in KUBECONFIG.

The cluster needs the image, those of build-images, a default storage class, and one node whose
nftables --nft can reach. Each scenario works in namespaces of its own, electd-e2e-*, and deletes
them afterwards. One also adds nodes of that name, which run nothing.
"""

import argparse
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import own_voters
import rendering
import shared_voters
from cluster import Namespace

# The longest come first.
FIRST = {
    "statefulset": (own_voters.lifecycle, "statefulset"),
    "shared": (shared_voters.two_services,),
    "programs": (shared_voters.programs,),
    "deployment": (own_voters.lifecycle, "deployment"),
    "unmodified": (own_voters.unmodified_image,),
    "upgrade-statefulset": (own_voters.upgrade_from_the_release, "statefulset"),
    "upgrade-deployment": (own_voters.upgrade_from_the_release, "deployment"),
    "gitops": (own_voters.gitops,),
    "slow-ends": (own_voters.slow_ends,),
    "bad-rollout": (own_voters.bad_rollout,),
    "one-replica": (own_voters.one_replica,),
    "two-replicas": (own_voters.two_replicas,),
    "renewal": (own_voters.renewal,),
    "budget": (own_voters.budget,),
}
# Starting many copies can starve other pods for a lease. So that comes afterwards, beside the
# scenarios to which a change of leader is no fault.
LATER = {
    "sharded": (shared_voters.sharded,),
    "plain-statefulset": (own_voters.plain_manifest, "statefulset.yaml", 3),
    "plain-deployment": (own_voters.plain_manifest, "deployment.yaml", 6),
    "named-templates": (own_voters.named_templates,),
    "objects": (rendering.objects,),
    "scheduling": (rendering.scheduling,),
}
SCENARIOS = FIRST | LATER


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--image", default="localhost/electd:dev")
    parser.add_argument("--programs", default="localhost/electd-test:dev")
    parser.add_argument("--released", default="localhost/electd:released")
    parser.add_argument("--electd", default="electd", help="a binary that runs here")
    parser.add_argument("--nft", default="nft", help="the command that runs nft on the node")
    parser.add_argument(
        "--direct", action="store_true", help="pods can be reached without the API server"
    )
    parser.add_argument("--jobs", type=int, default=4, help="scenarios at once")
    options = parser.parse_args()

    def passes(name):
        scenario, *arguments = SCENARIOS[name]
        try:
            with Namespace(name, options) as space:
                scenario(space, *arguments)
                space.say("passed")
        except Exception:  # noqa: BLE001 - one failure must not hide the other scenarios
            print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
            return False
        return True

    command = ["kubectl", "proxy", "--port=0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as proxy:
        try:
            options.proxy = "http://" + proxy.stdout.readline().split()[-1]
            outcomes = []
            with ThreadPoolExecutor(options.jobs) as pool:
                for is_later in (False, True):
                    names = [name for name in options.scenarios if (name in LATER) == is_later]
                    outcomes += pool.map(passes, names)
        finally:
            proxy.terminate()
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
