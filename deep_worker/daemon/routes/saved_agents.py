"""Starting and stopping agents from the dashboard. The body is empty, so a browser can change no setting."""

from __future__ import annotations

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.log.events import Json
from deep_worker.safety.secrets import mask

routes = Routes()


@routes.post("/internal/saved-agents/{name}/start", Audience.DASHBOARD, role="operator")
async def start(host: Host, request: Request, body: Body) -> Json:
    """`problem` says why the agent cannot work although it runs, such as a key that was lost in a reboot."""
    report = await host.start_as_saved(request.path_params["name"])
    return {"problem": mask(report["agent"].get("problem", "")), "warnings": list(map(mask, report["warnings"]))}


@routes.post("/internal/saved-agents/{name}/stop", Audience.DASHBOARD, role="operator")
async def stop(host: Host, request: Request, body: Body) -> answers.AgentStopped:
    return await host.stop(request.path_params["name"])
