"""Serves digits.onnx on Ray Serve. docs/ray.md has the command that keeps Ray to one machine."""

import os
from pathlib import Path
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import troupe

WORKERS = 1  # For each replica.
TIMEOUT_SECONDS = 1.0


class Classifier:
    def __init__(self, model: bytes) -> None:
        # Ray reserves cores but does not confine a replica to them.
        self.model = troupe.Model(model, runtime=troupe.Runtime(WORKERS))

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            pixels = (await request.json())["pixels"]
            outputs = await self.model.run_async({"pixels": [pixels]}, timeout=TIMEOUT_SECONDS)
        except (troupe.BusyError, troupe.TimeLimitError) as error:
            return JSONResponse({"error": str(error)}, 503)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            return JSONResponse({"error": f"expected 64 numbers as 'pixels': {error}"}, 400)
        return JSONResponse({"digit": outputs["digit"].item(), "process": os.getpid()})


def app(arguments: dict[str, str]) -> Any:
    deployment = serve.deployment(
        Classifier,
        num_replicas=2,
        max_ongoing_requests=64,
        health_check_period_s=1,
        ray_actor_options={"num_cpus": WORKERS},
    )
    # The bytes travel with the deployment, so other machines need no copy of the file.
    return deployment.bind(Path(arguments["model"]).read_bytes())
