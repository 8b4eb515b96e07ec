"""Start a Ray head and worker nodes on this machine, to try distjig on a cluster.

    python cluster/try_local.py --workers 2

It listens on loopback only, prints what to export in another terminal, and runs until Ctrl-C.
"""

import argparse
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distjig.execution.ray_backend.embedded import isolate_ray

OBJECT_STORE_BYTES_PER_NODE = 2**31


@contextmanager
def start_local_cluster(
    worker_count: int, cpus_per_worker: int = 1, **system_config: Any
) -> Iterator[Any]:
    """Yield a `ray.cluster_utils.Cluster` with `worker_count` nodes and a head without CPUs.

    `system_config` overrides Ray's internal settings.
    """
    with isolate_ray() as set_node_environment:
        from ray.cluster_utils import Cluster

        class PrivateCluster(Cluster):
            """Starts every node in the environment of `isolate_ray`."""

            def add_node(self, wait: bool = True, **settings: Any) -> Any:
                with set_node_environment(is_head=self.head_node is None):
                    return super().add_node(wait, **settings)

        cluster = PrivateCluster()
        try:
            cluster.add_node(
                num_cpus=0,
                object_store_memory=OBJECT_STORE_BYTES_PER_NODE,
                include_dashboard=False,
                _system_config=system_config,
            )
            for _ in range(worker_count):
                cluster.add_node(
                    num_cpus=cpus_per_worker, object_store_memory=OBJECT_STORE_BYTES_PER_NODE
                )
            yield cluster
        finally:
            cluster.shutdown()


def main() -> None:
    """Run a cluster until Ctrl-C."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2, help="number of worker nodes")
    parser.add_argument("--cpus", type=int, default=1, help="number of CPUs per worker node")
    arguments = parser.parse_args()
    with start_local_cluster(arguments.workers, arguments.cpus) as cluster:
        token = os.environ["RAY_AUTH_TOKEN"]
        print(f"export RAY_ADDRESS={cluster.address} RAY_AUTH_TOKEN={token}", flush=True)
        try:
            signal.pause()
        except KeyboardInterrupt:
            print("Stopping.")


if __name__ == "__main__":
    main()
