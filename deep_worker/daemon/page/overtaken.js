// The notice that an approval or a question was settled elsewhere. It stays, on every page, until it is closed.

import { get, me, path } from "./api.js";
import { h } from "./dom.js";
import { iconButton, threadLink, who } from "./parts.js";
import { oneLine, plain } from "./text.js";

/** `answered` is true if the user's own answer came too late, and false if they were only about to give one. */
export async function tellOvertaken(approval, typed, answered) {
  const { agent, id, thread_id: threadId, tool, arguments: given } = approval;
  const outcome = await get(path`/internal/threads/${threadId}/answers/${id}`, { agent }).catch(() => null);
  if (!answered && outcome?.approved == null) return; // it may only have left this list
  const notice = h(
    ".card.overtaken",
    { role: "alert" },
    h(
      ".stack",
      h("strong", headline(approval, outcome)),
      h("code", oneLine(String(given.command ?? given.file_path ?? given.question ?? tool))),
      outcome?.text && h("span", `The model was told: ${oneLine(outcome.text)}`),
      h("span", answered ? "Your answer came too late, and had no effect." : "Nothing was sent from here."),
      typed && h("span.quoted", plain(typed)),
      h("a.more", { href: threadLink(agent, threadId) }, `Open the thread of ${agent}`),
    ),
    iconButton(".quiet", "cross", "Close the notice", () => notice.remove()),
  );
  (document.querySelector(".notices") ?? document.body.appendChild(h(".notices"))).append(notice);
}

function headline({ question }, outcome) {
  if (!outcome) return "This is no longer pending. The thread shows what came of it.";
  if (outcome.approved == null) return "The turn ended before this was answered.";
  const other = outcome.by === me.name ? "Another client" : who(outcome.by);
  if (question) return `${other} ${outcome.approved ? "answered" : "declined"} this first.`;
  return outcome.approved ? `${other} approved this first, so it may have run.` : `${other} denied this first.`;
}
