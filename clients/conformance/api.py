"""The API's messages and stubs, compiled from the repository's election.proto."""

import sys
from pathlib import Path

import grpc

SERVICE = "electd.v1.ElectionService"

sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
messages, services = grpc.protos_and_services("election.proto")


def connect(endpoint: str) -> grpc.Channel:
    """A channel with a connection of its own."""
    options = {
        "grpc.default_authority": "localhost",
        "grpc.enable_http_proxy": 0,
        "grpc.use_local_subchannel_pool": 1,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 500,
    }
    return grpc.insecure_channel(endpoint, list(options.items()))
