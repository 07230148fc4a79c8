// The schedules, with their next and last runs.

import { get, path, post } from "./api.js";
import { h, patch } from "./dom.js";
import { counted, moment } from "./format.js";
import { icon } from "./icons.js";
import { newSchedule } from "./new-schedule.js";
import { actions, agentTag, badge, empty, heading, openDialog, threadLink, time, warnings } from "./parts.js";
import { agentNamed, refresh } from "./state.js";
import { oneLine, plain } from "./text.js";

const CRON_DAYS = { "*": "Every day", "mon-fri": "Weekdays", "1-5": "Weekdays" };

export function schedules() {
  const body = h(".flow");
  const act = actions();
  const change = (schedule, action) =>
    act(async () => {
      await post(path`/internal/schedules/${schedule.id}/${action}`);
      await refresh();
    }, `${action} ${schedule.id}`).then(() => act.problem.scrollIntoView({ block: "nearest" }));

  function draw({ schedules, problems }) {
    const none = empty("schedules", "No schedules", "Add one, and an agent does its task at the times that you set.");
    // In the order of adding, so that a row does not move away from under the pointer when it is paused.
    const rows = schedules.toSorted((a, b) => a.created.localeCompare(b.created) || a.id.localeCompare(b.id));
    patch(body, warnings(problems), h(".card.list", rows.length ? rows.map((each) => row(each, change)) : none));
  }
  const add = h("button.primary.acts", { onclick: newSchedule }, icon("plus"), "New schedule");
  const node = h(".page", heading("Schedules", "Work that agents start by themselves.", add), act.problem, body);
  return { title: "Schedules", node, load: () => get("/internal/schedules"), draw };
}

function when({ kind, when, timezone }) {
  if (kind !== "cron") return kind === "every" ? `Every ${when}` : `Once, ${moment(when)}`;
  const [, minute, hour, days] = /^(\d+) (\d+) \* \* (\*|mon-fri|1-5)$/.exec(when) ?? [];
  const words = days && `${CRON_DAYS[days]} at ${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
  return [words ?? h("code", when), `, ${timezone}`];
}

/** A time that will not be kept is never shown as the next run. */
function nextRun({ paused, active, next_run: next }) {
  const coming = next && active && new Date(next) > Date.now();
  const instead = paused ? "Paused" : !next ? "None" : !active ? "Its agent is stopped" : "Due now";
  return h(".stack", h("span.muted.small", "Next run", coming && [", ", time(next)]), coming ? moment(next) : instead);
}

function whileStopped({ agent, next_run: next }) {
  const due = new Date(next) > Date.now() ? `It is due ${moment(next)}` : "It is overdue";
  return `${due}, and waits for its agent. Start that under Agents, or with: deep-worker ${agent}`;
}

function row(schedule, change) {
  const { agent, active, paused, flags, last_run: last, next_run: next } = schedule;
  const cautions = new Set([
    next && (active ? agentNamed(agent)?.problem : whileStopped(schedule)),
    schedule.problem &&
      (schedule.skipped ? `${counted(schedule.skipped, "due time")} skipped. ${schedule.problem}` : schedule.problem),
    ["paused", "parked", "failed"].includes(last?.status) && last.reason,
  ]);
  const hasThread = last && !["removed", "starting"].includes(last.status);
  const status = last?.status === "running" && !active ? "stopped" : last?.status;
  const outcome = last && h("a", { href: hasThread && threadLink(agent, last.thread_id) }, badge(status));
  const toggle = () => change(schedule, paused ? "resume" : "pause");
  return h(
    ".row.schedule-row",
    { key: schedule.id },
    h(
      ".stack",
      h("strong.clip", { title: plain(schedule.task.slice(0, 1000)) }, oneLine(schedule.task)),
      h(
        "span.facts.muted.small",
        agentTag(agent),
        h("span.clip", when(schedule)),
        flags.length > 0 && h("span.clip", `With ${flags.join(" ")}`),
      ),
    ),
    nextRun(schedule),
    h(".stack", h("span.muted.small", "Last run", last && [", ", time(last.due)]), outcome || "Not yet"),
    h(
      ".tools.acts",
      h("button", { disabled: !active, onclick: () => change(schedule, "run") }, "Run now"),
      h("button.toggle", { disabled: !next && !paused, onclick: toggle }, paused ? "Resume" : "Pause"),
    ),
    h("button.quiet.acts", { onclick: () => confirmRemoval(schedule) }, "Remove"),
    warnings([...cautions].filter(Boolean)),
  );
}

function confirmRemoval(schedule) {
  const act = actions();
  const remove = () =>
    act(async () => {
      await post(path`/internal/schedules/${schedule.id}/remove`);
      dialog.close();
      refresh();
    });
  const dialog = openDialog(
    "Remove this schedule?",
    h("p.quoted", plain(schedule.task)),
    h("p.muted", "The threads of its past runs stay."),
    act.problem,
    h(
      "footer",
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Keep"),
      h("button.danger", { onclick: remove }, "Remove"),
    ),
  );
}
