"""A command in a real pseudo-terminal, and what a user would see on its screen."""

import os
import signal
import termios
import threading
import time

import pexpect
import pyte
from pexpect.fdpexpect import fdspawn

from tests import forking

CTRL_C, CTRL_D = "\x03", "\x04"
ESC, UP, DOWN = "\x1b", "\x1b[A", "\x1b[B"


class _Screen(pyte.Screen):
    """It keeps its scrollback as text. pyte's `HistoryScreen` wraps every attribute, and is several times slower."""

    def reset(self):
        super().reset()
        self.scrollback = []

    def index(self):
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom:
            self.scrollback.append(self.line(top))
        super().index()

    def erase_in_display(self, how=0, *args, **options):
        super().erase_in_display(how, *args, **options)
        if how == 3:
            self.scrollback.clear()

    def line(self, y):
        """pyte's `display` measures every cell, which is too slow to do after each read."""
        row = self.buffer[y]
        return "".join([row[x].data for x in range(min(max(row, default=-1) + 1, self.columns))]).rstrip()

    def select_graphic_rendition(self, *codes, **options):
        """pyte knows no dim text, so it becomes grey."""
        grey = codes if 38 in codes or 48 in codes else [90 if code == 2 else code for code in codes]
        super().select_graphic_rendition(*grey, **options)


def _spawn(argv, env, cwd, size):
    child = pexpect.spawn(
        argv[0],
        argv[1:],
        env=env,
        cwd=str(cwd),
        dimensions=size,
        encoding="utf-8",
        # A suite that runs in the background may have inherited these as ignored.
        preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)],
    )
    child.delaybeforesend = None
    return child


class _ForkedChild(fdspawn):
    """A forked Python program on a pseudo-terminal of its own, with the methods of `pexpect.spawn` that we use."""

    def __init__(self, forks, argv, env, cwd, size):
        ours, theirs = os.openpty()
        super().__init__(ours, encoding="utf-8")
        self.setwinsize(*size)
        argv = argv[1:] if os.path.basename(argv[0]) == "python" else argv
        self._process = forking.Forked(forks.address, argv, env, cwd, [theirs] * 3)
        os.close(theirs)

    def setwinsize(self, rows, columns):
        termios.tcsetwinsize(self.child_fd, (rows, columns))

    def eof(self):
        return self.flag_eof

    def wait(self):
        return self._process.wait()

    def close(self, force):
        super().close()
        if self._process.poll(within=1) is None and force:
            self._process.kill()
            self._process.wait()


class Terminal:
    """Given `Forks`, the command and any daemon that it starts are forked."""

    def __init__(self, argv, env, cwd, rows=40, columns=120, forks=None):
        self.raw = ""
        self._screen = _Screen(columns, rows)
        self._stream = pyte.Stream(self._screen)
        argv, env = list(map(str, argv)), env | {"TERM": "xterm-256color"}
        if forks and forking.can_fork(env):
            self._child = _ForkedChild(forks, argv, env, cwd, (rows, columns))
        else:
            self._child = _spawn(argv, env, cwd, (rows, columns))
        self._screen.write_process_input = self._child.send  # answers "where is the cursor?"

    @property
    def text(self):
        """The scrollback and the screen."""
        screen = self._screen
        return "\n".join([*screen.scrollback, *map(screen.line, range(screen.lines))]).rstrip()

    def press(self, keys):
        self._child.send(keys)

    def enter(self, line):
        self.press(line + "\r")

    def paste(self, text):
        """As a terminal does it: in brackets, with CR for line ends, while it goes on reading."""
        data = "\x1b[200~" + text.replace("\n", "\r") + "\x1b[201~"
        threading.Thread(target=self._child.send, args=[data], daemon=True).start()

    def resize(self, rows, columns):
        self._screen.resize(rows, columns)
        self._child.setwinsize(rows, columns)

    @property
    def cells(self):
        """The rows of the screen, as pyte's characters with their styles."""
        return [[self._screen.buffer[y][x] for x in range(self._screen.columns)] for y in range(self._screen.lines)]

    def see(self, text):
        self._until(lambda: text in self.text, f"{text!r} never showed")

    def see_last(self, text):
        self._until(lambda: self.text.endswith(text), f"{text!r} never came last")

    def see_no(self, text):
        self._until(lambda: text not in self.text, f"{text!r} never went")

    def exit_code(self):
        self._until(self._child.eof, "the command did not end")
        return self._child.wait()

    def close(self):
        """Hang up, as closing the window does."""
        self._child.close(force=True)

    def _until(self, done, complaint):
        deadline = time.monotonic() + 40
        while not done():
            assert not self._child.eof() and time.monotonic() < deadline, f"{complaint}:\n{self.text}"
            try:
                data = self._child.read_nonblocking(65536, timeout=0.1)
            except (pexpect.TIMEOUT, pexpect.EOF):
                continue
            self.raw += data
            self._stream.feed(data)
