"""`worktrees` lists the threads' worktrees, and `merge` brings one's work home."""

from __future__ import annotations

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import counted, note, one_line, out, print_json, print_listing, print_table
from deep_worker.client.answers import WorktreeRow
from deep_worker.client.routes import RemoteDaemon, connect


def worktrees_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--agent", metavar="A", help="this agent only")
    args = parser.parse(argv)
    found = RemoteDaemon(connect()).worktrees(args.agent)
    if_empty = "No thread has a worktree. Give one its own with: dwcli run --worktree TASK"
    return print_listing(args.format, found["worktrees"], _print_worktrees, if_empty, found["problems"])


def merge_command(parser: Parser, argv: list[str]) -> int:
    parser.add_thread()
    parser.add_argument("--dry-run", action="store_true", help="show what would change, and change nothing")
    args = parser.parse(argv)
    thread = RemoteDaemon(connect()).find(args.id, args.agent)[0]
    done = thread.merge(args.dry_run)
    if args.format == "json":
        return print_json(done)
    into = f"{done['branch']} in {done['checkout']}"
    if done["files"] or done["commit"]:
        out(f"{'Would merge' if args.dry_run else 'Merged'} {counted(len(done['files']), 'file')} into {into}:")
    else:
        out(f"Nothing to merge: {into} has all of the work.")
    for name in done["files"]:
        out(f"  {name if name.isprintable() else ascii(name)}")
    if done["left"]:
        note(f"The worktree still holds {done['left']}. To drop that too: dwcli rm {thread.id} --drop-worktree")
    elif not args.dry_run:
        note(f"The worktree stays for more work. Remove it, with its branch and its thread: dwcli rm {thread.id}")
    return 0


def _print_worktrees(rows: list[WorktreeRow]) -> None:
    print_table(
        ["THREAD", "AGENT", "STATUS", "WORK", "PATH", "TITLE"],
        [[r["thread_id"], r["agent"], r["status"], r["state"], r["path"], one_line(r["title"], 50)] for r in rows],
    )
