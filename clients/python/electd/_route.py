"""How to reach a node, and what its failures mean."""

import os
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from . import _messages
from ._clock import PATIENCE
from ._errors import Error, Refused, Unreachable

_HOST_AND_PORT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", re.ASCII)
_OPTIONS = {
    # Without this, a new channel would share the connection that has just failed.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
    "grpc.max_receive_message_length": 64 << 20,
}
_PINGS = {
    "grpc.keepalive_time_ms": int(PATIENCE * 1000),
    "grpc.keepalive_timeout_ms": int(PATIENCE * 1000),
    "grpc.http2.ping_timeout_ms": int(PATIENCE * 1000),
    "grpc.http2.max_pings_without_data": 0,
}


@dataclass(frozen=True, kw_only=True)
class TLS:
    """How to reach a `grpc_public` listener that has `grpc_public_tls`.

    `ca` is the file of the CAs to trust, and `ensemble` the name that the node's certificate must
    carry. `cert` and `key` are the files of a certificate to show. All are PEM, and are read
    again for each connection, so a client outlives a rotation.
    """

    ca: str | os.PathLike[str]
    ensemble: str
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None


class Route:
    def __init__(self, endpoint: str, tls: TLS | None) -> None:
        if not isinstance(endpoint, str):
            raise TypeError(f"the endpoint must be a str, not {type(endpoint).__name__}")
        if endpoint.startswith("https://") and not tls:
            raise ValueError("an https:// endpoint needs a CA to trust: pass tls=electd.TLS(...)")
        self._endpoint, self._tls = endpoint, tls
        self._options: dict[str, int | str] = {**_OPTIONS}
        address = endpoint.removeprefix("https://" if tls else "http://").rstrip("/")
        if endpoint.startswith("unix:") and (path := endpoint.removeprefix("unix:")):
            self._target = "unix:" + quote(os.fsencode(re.sub("^/+", "/", path)))
            # gRPC would send the path, which is not a valid authority.
            self._options["grpc.default_authority"] = tls.ensemble if tls else "localhost"
        elif (match := _HOST_AND_PORT.fullmatch(address)) and 0 < int(match[2]) < 2**16:
            self._target = f"dns:///{address}"
        else:
            raise ValueError(f"the endpoint {endpoint!r} is not host:port or unix:PATH")
        if tls:
            _check_tls(tls)
            self._options["grpc.ssl_target_name_override"] = tls.ensemble

    def connect(self, *, pings: bool = False) -> Any:
        """A channel with a connection of its own. `pings` end a call whose node has vanished."""
        options = list((self._options | (_PINGS if pings else {})).items())
        if not (tls := self._tls):
            return grpc.insecure_channel(self._target, options)
        try:
            files = [path and Path(path).read_bytes() for path in (tls.ca, tls.key, tls.cert)]
        except OSError as error:
            raise self.unreachable(str(error)) from error
        return grpc.secure_channel(self._target, grpc.ssl_channel_credentials(*files), options)

    def unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"cannot reach electd at {self._endpoint}: {cause}")

    def explain(
        self, failure: Any, name: str, is_there: Callable[[], bool] = lambda: False
    ) -> Error:
        """The error for a failed call of the method `name`.

        gRPC makes up some of the codes that a node answers with. `is_there` tells the two apart.
        """
        code, details = failure.code().name, failure.details() or ""
        if code == "UNIMPLEMENTED":
            return Refused(code, f"the node at {self._endpoint} is too old for {name}; upgrade it")
        if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED") and not is_there():
            return self.unreachable(details)
        return Refused(code, details)

    def check_repeated(self, asked: str, answered: str) -> None:
        """A node that is too old to know the field answers for its own election.

        Only its certificate can show that to be the one that was meant.
        """
        is_certified = not answered and self._tls and self._tls.ensemble == asked
        if asked in ("", answered) or is_certified:
            return
        if answered:
            raise Refused("UNIMPLEMENTED", f"the node answered about {answered!r}, not {asked!r}")
        raise Refused(
            "UNIMPLEMENTED",
            f"this node is too old to be asked about {asked!r} by name; "
            "upgrade it, or name no election to mean its own",
        )


def method(kind: Any, name: str) -> Any:
    """`kind` is a channel's `unary_unary`, `unary_stream` or `stream_stream`."""
    return kind(
        f"/electd.v1.ElectionService/{name}",
        request_serializer=getattr(_messages, f"{name}Request").SerializeToString,
        response_deserializer=getattr(_messages, f"{name}Response").FromString,
    )


def _check_tls(tls: TLS) -> None:
    """gRPC would report these only in its log, and call the node unreachable."""
    if not re.fullmatch(r"[\w.-]+", tls.ensemble, re.ASCII):
        raise ValueError(f"the ensemble's name {tls.ensemble!r} cannot be in a certificate")
    if (tls.cert is None) != (tls.key is None):
        raise ValueError("a certificate needs both `cert` and `key`")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(tls.ca)
    except OSError as error:
        raise ValueError(f"cannot use the CA in {tls.ca}: {error}") from error
    try:
        if tls.cert is not None:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise ValueError(f"cannot use {tls.cert} with the key {tls.key}: {error}") from error
