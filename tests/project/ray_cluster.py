"""Serves examples/ray_serve.py on a cluster of its own, and kills a replica under load.

check-install.sh runs it, with the wheel and Ray installed.
"""

import json
import os
import signal
import socket
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SEVEN = [16] * 8 + [16 * (x in (6 - row, 7 - row)) for row in range(7) for x in range(8)]
CLIENTS = 4


def keep_ray_to_this_machine(home: Path) -> None:
    # Without this file, Ray asks the clouds' metadata servers who they are, even with reports off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(
        HOME=str(home),
        PYTHONPATH=str(EXAMPLES),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On Linux too, this means loopback only.
        no_proxy="*",
    )


def post(port: int, body: object) -> tuple[int, Any]:
    try:
        url, data = f"http://127.0.0.1:{port}/", json.dumps(body).encode()
        with urllib.request.urlopen(url, data, timeout=60) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def check_service(port: int) -> None:
    assert post(port, {"pixels": [1, 2]})[0] == post(port, [])[0] == 400
    replies: list[tuple[int, Any]] = []
    is_done = False

    def ask_until_done() -> None:
        while not is_done:
            replies.append(post(port, {"pixels": SEVEN}))

    def wait_for_processes(count: int) -> set[int]:
        deadline = time.monotonic() + 120
        while len(seen := {body["process"] for code, body in replies if code == 200}) < count:
            assert time.monotonic() < deadline, f"only {seen} answered"
            time.sleep(0.1)
        return seen

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(ask_until_done) for _ in range(CLIENTS)]
        try:
            victim = min(wait_for_processes(2))
            os.kill(victim, signal.SIGKILL)
            killed_at = len(replies)
            wait_for_processes(3)  # Its replacement.
        finally:
            is_done = True
    for client in clients:
        client.result()

    digits = [body["digit"] for code, body in replies if code == 200]
    lost = len(replies) - len(digits)
    print(f"{len(replies) - killed_at} requests after the kill; {lost} failed")
    assert set(digits) == {7}
    assert len(replies) - killed_at > 10 * CLIENTS
    # A request that the dead replica had accepted is not tried again.
    assert lost <= CLIENTS


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        keep_ray_to_this_machine(Path(home))
        sys.path.append(str(EXAMPLES))
        import ray
        import ray_serve
        from ray import serve

        ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=100 << 20,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
        try:
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            serve.run(ray_serve.app({"model": str(EXAMPLES / "digits.onnx")}))
            check_service(port)
        finally:
            serve.shutdown()
            ray.shutdown()


if __name__ == "__main__":
    main()
