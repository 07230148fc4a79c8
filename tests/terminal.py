"""A command in a real pseudo-terminal, and what a user would see on its screen."""

import signal
import threading
import time

import pexpect
import pyte

CTRL_C, CTRL_D = "\x03", "\x04"
ESC, UP, DOWN = "\x1b", "\x1b[A", "\x1b[B"


class _Screen(pyte.HistoryScreen):
    def select_graphic_rendition(self, *codes, **options):
        """pyte knows no dim text, so it becomes grey."""
        grey = codes if 38 in codes or 48 in codes else [90 if code == 2 else code for code in codes]
        super().select_graphic_rendition(*grey, **options)


class Terminal:
    def __init__(self, argv, env, cwd, rows=40, columns=120):
        self.raw = ""
        self._screen = _Screen(columns, rows, history=10_000)
        self._stream = pyte.Stream(self._screen)
        self._child = pexpect.spawn(
            str(argv[0]),
            [str(word) for word in argv[1:]],
            env=env | {"TERM": "xterm-256color"},
            cwd=str(cwd),
            dimensions=(rows, columns),
            encoding="utf-8",
            # A suite that runs in the background may have inherited these as ignored.
            preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)],
        )
        self._child.delaybeforesend = None
        self._screen.write_process_input = self._child.send  # answers "where is the cursor?"

    @property
    def text(self):
        """The scrollback and the screen."""
        columns = range(self._screen.columns)
        gone = ["".join(row[x].data for x in columns) for row in self._screen.history.top]
        return "\n".join(line.rstrip() for line in [*gone, *self._screen.display]).rstrip()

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
