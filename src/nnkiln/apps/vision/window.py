"""A live window. It is Tk's, since the OpenCV that we install has none."""

from __future__ import annotations

import time
from typing import Any

from PIL import Image

from nnkiln.support.errors import InputError

_STILL_SECONDS = 3.0
_POLL_SECONDS = 0.01
_MOST_OF_SCREEN = 0.9


class Window:
    """Q, Escape or closing it sets `dismissed`. Space pauses, and any other key moves on."""

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError:
            raise InputError(
                "--show needs Python's tkinter", "Install it, as with `apt install python3-tk`."
            ) from None
        try:
            self._root = tkinter.Tk(className="nnkiln")
        except tkinter.TclError as error:
            raise InputError(
                f"--show cannot open a window: {error}", "Without a display, save pictures with -o."
            ) from None
        self._root.withdraw()
        self._label = tkinter.Label(self._root, borderwidth=0)
        self._label.pack()
        self._root.bind("<Key>", lambda event: self._press(event.keysym))
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._press("Escape"))
        self._photo: Any = None
        self._due = 0.0
        self._paused = False
        self.dismissed = False

    def show(self, picture: Image.Image, title: str, rate: float | None) -> None:
        """Keep to `rate` frames a second. At 0 it is a still; at None, as fast as they come."""
        from PIL import ImageTk

        root = self._root
        room = root.winfo_screenwidth(), root.winfo_screenheight()
        shown = picture.copy()
        shown.thumbnail((room[0] * _MOST_OF_SCREEN, room[1] * _MOST_OF_SCREEN))
        self._wait()
        if self.dismissed:
            return
        # Tk keeps no reference of its own, and flickers if the old picture goes first.
        photo = ImageTk.PhotoImage(shown, master=root)
        self._label.configure(image=photo)
        if self._photo is None:
            root.deiconify()
        self._photo = photo
        root.title(title)
        seconds = 0 if rate is None else 1 / rate if rate else _STILL_SECONDS
        self._due = time.monotonic() + seconds
        root.update()

    def close(self) -> None:
        """Let the last picture have its time."""
        try:
            self._wait()
        finally:
            self._photo = None
            self._root.destroy()

    def _wait(self) -> None:
        while not self.dismissed and (self._paused or time.monotonic() < self._due):
            time.sleep(_POLL_SECONDS)
            self._root.update()

    def _press(self, key: str) -> None:
        self.dismissed |= key in ("q", "Q", "Escape")
        self._paused = key == "space" and not self._paused
        self._due = 0.0
