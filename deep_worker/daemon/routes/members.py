"""The routes of `dwcli member`, and the one that tells the dashboard who has signed in."""

from __future__ import annotations

from pydantic import Field
from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.config.paths import iso
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.port import Port
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.http.visitors import Members, visitor_of
from deep_worker.daemon.routes.dashboard import open_port
from deep_worker.log.events import Json
from deep_worker.store.members import Member, Role, check_name

routes = Routes()


class Named(Body):
    name: str


class NewMember(Named):
    role: Role
    agents: list[str] | None = Field(None, min_length=1, max_length=10_000)


@routes.post("/internal/members", Audience.SOCKET, changes=False)
async def add(host: Host, request: Request, body: NewMember) -> answers.MemberAdded:
    members: Members = request.app.state.members
    port: Port = request.app.state.port
    name = check_name(body.name)
    agents = body.agents and sorted({host.agents.find(agent).name for agent in body.agents})
    number, _, opened = await open_port(port)
    await port.change(number)  # a member's SSH key names this number, so no other will do from now on
    member, token = await members.add(name, body.role, agents)
    return {**_row(member), "token": token, "port": number, "opened_port": opened}


@routes.get("/internal/members", Audience.SOCKET)
async def list_all(host: Host, request: Request) -> list[answers.MemberRow]:
    members: Members = request.app.state.members
    return [_row(member) for member in sorted(await members.all(), key=lambda member: member.name)]


@routes.post("/internal/members/remove", Audience.SOCKET, changes=False)
async def remove(host: Host, request: Request, body: Named) -> answers.MemberRemoved:
    members: Members = request.app.state.members
    await members.remove(name := check_name(body.name))
    return {"name": name}


@routes.get("/internal/me", Audience.DASHBOARD, role="viewer")
async def get_visitor(host: Host, request: Request) -> Json:
    visitor = visitor_of(request.scope)
    return {"name": visitor.name, "role": visitor.role}


def _row(member: Member) -> answers.MemberRow:
    return {"name": member.name, "role": member.role, "agents": member.agents, "added": iso(member.added)}
