"""Building a thread's `Runtime` from the settings in force: its tools, its prompt and its model."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from deep_worker.agent.fallback import choose_model
from deep_worker.agent.own_files import files_of_hooks, files_of_schedules, own_files
from deep_worker.agent.prompt.kind_models import model_warnings, with_models
from deep_worker.agent.prompt.kinds import tool_warnings
from deep_worker.agent.prompt.sources import PromptSources, gather
from deep_worker.agent.prompt.system_prompt import modes, write_prompt
from deep_worker.agent.prompt.touched import Touched
from deep_worker.agent.settings import AgentSettings
from deep_worker.agent.telemetry.variables import telemetry_warnings
from deep_worker.agent.toolbox import NOT_FOUND, Toolbox
from deep_worker.agent.tools.plan import needs_plan_tool
from deep_worker.agent.workspaces import create_workspace
from deep_worker.agent.worktrees import check_worktree, enter_worktree, linked, note_on_tools, sources_for
from deep_worker.config.providers import load_provider_plugins
from deep_worker.config.settings import OPTIONS, Settings
from deep_worker.config.turn_ending import MAIL_TOOL
from deep_worker.engine import output_schema
from deep_worker.engine.budget import is_capped, no_price
from deep_worker.engine.hooks import load_hook_plugins
from deep_worker.engine.parking import stand_in
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.engine.tool_loading import LOAD_TOOLS, load_tool
from deep_worker.engine.user_hooks.config import UserHooks
from deep_worker.errors import Refused
from deep_worker.execution.executors import executor_for
from deep_worker.local.serving import served_settings
from deep_worker.log.parts import ToolSpec
from deep_worker.models.facts import model_facts
from deep_worker.models.prices import ModelFacts, has_price
from deep_worker.providers.base import Model
from deep_worker.providers.registry import check_provider, open_model, tuning_warnings
from deep_worker.safety import secrets
from deep_worker.safety.claude_settings import ClaudeSettings, add_allow_rules
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import denied_outright
from deep_worker.safety.rules import check_rules, idle_rules
from deep_worker.safety.trust import Trust, unused_user_hooks
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.log import ThreadSettings
from deep_worker.tools.base import Tool
from deep_worker.tools.web.search import NO_BACK_END
from deep_worker.worktrees.record import Worktree


class RuntimeBuilder:
    def __init__(self, settings: AgentSettings, toolbox: Toolbox, log: AgentLog) -> None:
        self._settings, self._toolbox, self._log = settings, toolbox, log
        self._home, self._dir = settings.config.home, settings.dir
        self._built: WeakKeyDictionary[Thread, tuple[tuple[object, ...], Runtime]] = WeakKeyDictionary()
        load_provider_plugins()  # so that their keys are masked and kept from commands, whichever model is in use

    def check_offline(self, settings: Settings) -> None:
        """Raise what is wrong with these settings, as far as that shows without a request. It blocks."""
        _refuse_keys_in(settings)
        check_worktree(self._dir, settings, self._home.root)
        if (settings.cpus or settings.memory) and not settings.container:
            raise Refused("--cpus and --memory limit a container. Add --container IMAGE, or --no-cpus --no-memory.")
        executor_for(settings).check(settings.env)
        check_provider(settings)
        self._toolbox.check(settings)
        UserHooks.load(settings)
        if settings.require_tool and not self._toolbox.turn_ending(settings).keys() - {MAIL_TOOL}:
            raise Refused("--require-tool needs a tool to require. Declare one with --turn-ending-tool NAME.")
        if settings.output_schema:
            output_schema.validator(settings.output_schema)

    async def check(self, settings: Settings) -> None:
        """Raise what is wrong with these settings, and start nothing."""
        secrets.learn(settings.config, settings.env)
        await asyncio.to_thread(self.check_offline, settings)
        if is_capped(settings) and settings.model and not await has_price(settings, settings.config):
            raise Refused(no_price(settings.model))

    async def prepare(self) -> tuple[list[str], list[str]]:
        """Start the agent's MCP servers. Returns the notes and warnings for whoever starts it, and logs them."""
        settings = self._settings.current()
        trust = await asyncio.to_thread(Trust, self._home, settings.dir)
        sources, hub = await self.sources(settings, Path(settings.dir)), await self._toolbox.hub(settings, trust)
        tools = self._toolbox.tools(settings, hub=hub).values()
        names = [tool.name for tool in tools]
        notes, warnings = (
            [],
            [*sources.warnings, *self._toolbox.warnings(settings, hub, names), *tuning_warnings(settings)],
        )
        try:
            warnings += (await asyncio.to_thread(_bind_rules, settings, Path(settings.dir), tools))[1]
        except Refused as error:  # the agent may serve other folders too, so only the turns in this one stop
            warnings.append(f"{error} Until then, no turn runs there.")
        warnings += [*_untrusted(settings, trust), *telemetry_warnings(settings.env)]
        warnings += _about_kinds(sources, settings, tools)
        if settings.web_search is None and "web_search" not in names:  # only here, so that it is said once
            warnings.append(f"{NO_BACK_END} The agent goes on without it.")
        for name in self._toolbox.turn_ending(settings):
            if name in names and name != MAIL_TOOL:
                notes.append(f"turn_ending_tool_registered name={name}")
                self._log.write("turn_ending_tool_registered", name=name, text=notes[-1])
        warnings += (await choose_model(self._settings, ThreadSettings(), "")).warnings
        for text in warnings:
            self._log.write(NOT_FOUND if text.startswith(NOT_FOUND) else "warning", text=text)
        return notes, warnings

    async def sources(self, settings: Settings, root: Path) -> PromptSources:
        """Read the instructions, skills and kinds. A runtime's other blocking work shares this hop to a thread."""

        def read() -> PromptSources:
            if settings.workspace_per_thread and str(root) != settings.dir:
                create_workspace(root, Path(settings.template) if settings.template else None, self._home.root)
            self._toolbox.functions(settings)
            return gather(self._home, self._dir, root, settings)

        return await asyncio.to_thread(read)

    def cached(self, thread: Thread) -> Runtime | None:
        return self._built[thread][1] if thread in self._built else None

    async def runtime(self, thread: Thread) -> Runtime:
        """Return the thread's runtime. It is built anew only when something that it was built from has changed."""
        agent = self._settings
        inputs = (
            agent.config.current(),
            agent.flags,
            thread.settings,
            agent.environment(thread.settings),
            stand_in(thread),
        )
        old, runtime = self._built.get(thread, ((), None))
        if not runtime or runtime.outdated() or inputs != old:
            tree = await enter_worktree(thread, agent)
            choice = await choose_model(agent, await self._overrides(thread), inputs[-1])
            runtime = await self._build(thread, choice.settings, tree)
            runtime.is_fallback, runtime.fallbacks = choice.is_fallback, choice.next
            runtime.warnings += choice.warnings
            self._built[thread] = inputs, runtime
        return runtime

    async def _overrides(self, thread: Thread) -> ThreadSettings:
        """Return the thread's own settings, with the model that its kind asks for."""
        if not any(thread.settings.kinds):
            return thread.settings
        settings = self._settings.current(thread.settings)
        kinds = (await self.sources(settings, Path(settings.workspace(thread.root_id)))).kinds
        return with_models(thread.settings, map(kinds.get, thread.settings.kinds), settings)

    async def _build(self, thread: Thread, settings: Settings, tree: Worktree | None) -> Runtime:
        if problem := settings.workspace_problem():
            raise Refused(problem)
        env, config, lineage, depth = (
            settings.env,
            settings.config,
            thread.settings.kinds,
            len(thread.settings.ancestors),
        )
        secrets.learn(config, env)
        root = Path(settings.workspace(thread.root_id))
        trust = await asyncio.to_thread(Trust, self._home, settings.dir)
        sources, hub = await self.sources(settings, root), await self._toolbox.hub(settings, trust)
        if tree:
            root, sources = Path(tree.workspace), sources_for(sources, linked(tree))
        touched = Touched(sources.reader, root, linked(tree) if tree else None)
        served = hub.tools if hub else None
        tools = self._toolbox.tools(settings, depth, {name: k.description for name, k in sources.kinds.items()}, hub)
        if needs_plan_tool(thread, settings):
            tools[self._toolbox.plan_tool.name] = self._toolbox.plan_tool
        tools[LOAD_TOOLS] = load_tool(lambda: tools)
        if not depth:  # config.json may have changed since the settings were checked
            check_rules(settings, tools.values())

        def guards() -> tuple[ClaudeSettings, list[str], tuple[Path, ...], UserHooks]:
            load_hook_plugins()
            hooks = UserHooks.load(settings, trust)
            own = (
                *touched.imported_files(),
                *own_files(settings, self._toolbox.servers(hub)),
                *files_of_schedules(self._settings),
            )
            add_allow_rules(settings, trust, tools.values())
            return (
                *_bind_rules(settings, root, tools.values()),
                (*own, *trust.scripts(), *files_of_hooks(settings, hooks)),
                hooks,
            )

        claude, unbound, own, hooks = await asyncio.to_thread(guards)
        for name in filter(None, lineage):  # its ancestors' kinds bind it too, so that delegating wins no tool back
            if name not in sources.kinds:
                raise Refused(f"The sub-agent kind {name} is gone from the workspace. Restore its file.")
            tools = {
                wire: tool for wire, tool in tools.items() if wire == LOAD_TOOLS or sources.kinds[name].allows(tool)
            }
        kind = sources.kinds.get(lineage[-1]) if lineage else None
        opened: dict[tuple[str | None, str | None], Model] = {}
        answer_form = "" if depth else output_schema.instructions(settings.output_schema)
        staying = await asyncio.to_thread(self._toolbox.in_checkout, settings, hub, linked(tree)) if tree else {}
        apart = [note_on_tools(tree, sorted({*staying.values()}))] if tree and staying else []
        advice = hub.instructions(t for t in tools.values() if not denied_outright(t.name, settings)) if hub else []

        async def model() -> tuple[Model, ModelFacts]:
            served = await served_settings(settings)  # a local runtime has a new address after each start
            if (key := (served.base_url, served.model)) not in opened:
                opened[key] = await open_model(served, self._home)
            return opened[key], await model_facts(served, config)

        def prompt(offered: Sequence[ToolSpec]) -> str:
            listed = [tools[spec.name] for spec in offered if spec.name in tools]
            text = write_prompt(self._dir.name, root, settings, sources, listed, kind, bool(depth))
            return "\n\n".join([text, *advice, *apart]) + answer_form

        basis = [str(root), settings.system_prompt, sources.basis, (settings.sandbox, settings.sandbox_network)]
        basis += filter(None, [answer_form, settings.add_dir, modes(settings, bool(depth)), *advice, *apart])
        basis += filter(None, [settings.container])
        names = [tool.name for tool in tools.values() if tool.name != LOAD_TOOLS]
        warnings = [*sources.warnings, *self._toolbox.warnings(settings, hub, names), *tuning_warnings(settings)]
        warnings += [*telemetry_warnings(env), *hooks.warnings, *load_provider_plugins()]
        warnings += _about_kinds(sources, settings, tools.values())
        return Runtime(
            settings=settings,
            env=secrets.for_children(settings),
            workspace=Workspace(
                root,
                self._home.root,
                readable=(thread.spill.parent, self._dir.summaries, *sources.readable),
                user_home=Path(env["HOME"]) if env.get("HOME") else None,
                memory=sources.memory,
                own_files=own,
                is_imported=touched.is_imported,
                added=tuple(map(Path, settings.add_dir)),
                worktree=linked(tree, staying) if tree else None,
            ),
            tools=tools,
            turn_ending=self._toolbox.turn_ending(settings),
            open_model=model,
            write_prompt=prompt,
            prompt_basis=hashlib.sha256(json.dumps(basis).encode()).hexdigest()[:16],
            outdated=lambda: (
                (hub is not None and (hub.tools is not served or hub.has_new_sign_in()))
                or any(source.changed() for source in (claude, trust, hooks))
            ),
            mcp_tools={tool.spec.name for tool in served or () if tool.priority is None},
            warnings=[] if depth else warnings + unbound,
            notices={} if depth else dict.fromkeys(_untrusted(settings, trust), trust.decided),
            worktree=tree,
            may_have_instructions=touched.may_have_instructions,
            instructions_for=touched.instructions,
            hooks=hooks,
        )


def _untrusted(settings: Settings, trust: Trust) -> list[str]:
    named = [*settings.hooks, *(str(file) for file, _ in trust.hooks())]
    unused = unused_user_hooks(settings.env.get("HOME"), named, settings.config.get("hooks"))
    return list(filter(None, [*trust.problems, trust.notice([*settings.mcp_config, *settings.hooks]), *unused]))


def _about_kinds(sources: PromptSources, settings: Settings, tools: Collection[Tool]) -> list[str]:
    return tool_warnings(sources.kinds.values(), tools) + model_warnings(sources.kinds.values(), settings)


def _bind_rules(settings: Settings, root: Path, tools: Collection[Tool]) -> tuple[ClaudeSettings, list[str]]:
    """Add Claude Code's rules to the settings, and return its files and the warnings about rules. This blocks."""
    claude, warnings = ClaudeSettings(settings, root), idle_rules(settings, tools)
    return claude, warnings + claude.add_to(settings, tools)


def _refuse_keys_in(settings: Settings) -> None:
    """Flags are saved to disk, where no key may go, and masking one would change what the flag does."""
    for option in OPTIONS.values():
        value = json.dumps(getattr(settings, option.name), ensure_ascii=False)
        if secrets.mask(value) != value and not (option.config and settings.config.get(option.config)):
            raise Refused(f"{option.flag} holds an API key, and flags are saved. Use its variable, with --pass-env.")
