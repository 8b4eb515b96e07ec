"""Connecting to an existing Ray cluster, with fast failure on a wrong address or token."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from distjig.core.errors import DistjigError, InputError
from distjig.execution.ray_backend.environment import apply_ray_settings

CONNECT_TIMEOUT_SECONDS = 5
TOKEN_PROBE_TIMEOUT_SECONDS = 25
# How long the driver leases a worker while it has pending tasks. Ray's default of 0.5 s expires
# after nearly every task, and each new lease costs the driver about 20 requests.
WORKER_LEASE_SECONDS = 10
_WORKER_LEASE_VARIABLE = "RAY_worker_lease_timeout_milliseconds"
_FIRST_VERSION_WITH_FAST_REJECTION = (2, 61)  # older ones retry a rejected token for many minutes
# The HTTP/2 connection preface and an empty SETTINGS frame (RFC 9113, section 3.4).
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_HTTP2_FRAME_HEADER_BYTES = 9
_HTTP2_SETTINGS_FRAME_TYPE = b"\4"


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to the Ray head at `address`, which is "HOST:PORT" or "auto", for the block.

    The token comes from Ray's own settings, such as RAY_AUTH_TOKEN.
    """
    if address != "auto":
        _check_reachability(address)
    with apply_ray_settings(_build_client_settings()):
        import ray

        version = tuple(map(int, ray.__version__.split(".")[:2]))
        if version < _FIRST_VERSION_WITH_FAST_REJECTION and _is_token_rejected(address):
            raise _create_authentication_error(address)
        try:
            try:
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
            except ray.exceptions.AuthenticationError:
                raise _create_authentication_error(address) from None
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                cause = " ".join(str(error).split())
                raise DistjigError(f"Cannot join the Ray cluster at {address}: {cause}") from None
            yield
        finally:
            ray.shutdown()


def _build_client_settings() -> dict[str, str]:
    """Return the environment variables for a driver that connects to a cluster."""
    lease_milliseconds = os.environ.get(_WORKER_LEASE_VARIABLE, str(1000 * WORKER_LEASE_SECONDS))
    settings = {_WORKER_LEASE_VARIABLE: lease_milliseconds}
    if "://" in os.environ.get("RAY_ADDRESS", ""):
        settings["RAY_ADDRESS"] = ""
    has_token = "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ
    if has_token and "ray" not in sys.modules:  # Ray reads the mode at import
        settings["RAY_AUTH_MODE"] = os.environ.get("RAY_AUTH_MODE", "token")
    return settings


def _create_authentication_error(address: str) -> DistjigError:
    return DistjigError(
        f"The Ray cluster at {address} refused the token, or no token is set. "
        "Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN to the cluster's token; "
        "or, if it runs without authentication, set RAY_AUTH_MODE=disabled."
    )


def _is_token_rejected(address: str) -> bool:
    """Try the connection in a subprocess, which can be killed once it logs a rejection."""
    command = [sys.executable, "-P", "-c", "import ray, sys; ray.init(sys.argv[1])", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as probe:
        timer = threading.Timer(TOKEN_PROBE_TIMEOUT_SECONDS, probe.kill)
        timer.start()
        try:
            markers = b"Unauthenticated", b"AuthenticationError"
            return any(marker in line for line in probe.stdout or () for marker in markers)
        finally:
            timer.cancel()
            probe.kill()


def _check_reachability(address: str) -> None:
    """Raise unless a gRPC server responds at `address`. Ray itself would retry for minutes."""
    host, port = _parse_address(address)
    uses_tls = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")
    try:
        with socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS) as connection:
            if not uses_tls:
                connection.sendall(_HTTP2_PREFACE)
                frame_header = connection.recv(_HTTP2_FRAME_HEADER_BYTES)
                if frame_header[3:4] != _HTTP2_SETTINGS_FRAME_TYPE:
                    raise ConnectionError("the server on that port is not a Ray head")
    except OSError as error:
        raise DistjigError(
            f"Cannot reach a Ray cluster at {address}: {error.strerror or error}. "
            "Check the address, and that the head node is running."
        ) from None


def _parse_address(address: str) -> tuple[str, int]:
    """Return the host and the port of `address`."""
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and "://" not in address:
            return parts.hostname, parts.port
    raise InputError(
        f"`address` (--address) must be the head node's HOST:PORT, or 'auto'; got {address!r}."
    )


@contextmanager
def request_cpus(cpu_count: int) -> Iterator[None]:
    """Request `cpu_count` CPUs from the autoscaler, if there is one, for the block."""
    import ray

    if cpu_count <= max(1, ray.cluster_resources().get("CPU", 0)):
        yield  # a cluster has a single request, so a needless one could replace another user's
        return
    from ray.autoscaler.sdk import request_resources

    request_resources(num_cpus=cpu_count)
    try:
        yield
    finally:
        with suppress(ray.exceptions.RayError):  # the head may have failed
            request_resources(num_cpus=0)
