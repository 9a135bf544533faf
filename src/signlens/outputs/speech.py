"""Text-to-speech with the system's voice, on a background thread."""

import queue
import shutil
import subprocess
import sys
import threading

from signlens.core.errors import SignlensError

_WINDOWS_SCRIPT = (
    "[Console]::InputEncoding = [Text.Encoding]::UTF8; Add-Type -AssemblyName System.Speech; "
    "(New-Object System.Speech.Synthesis.SpeechSynthesizer).Speak([Console]::In.ReadToEnd())"
)
# Each reads its text from standard input, so no text becomes part of a command.
_COMMANDS_BY_PLATFORM = {
    "darwin": [["say"]],
    "win32": [["powershell", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_SCRIPT]],
}
_DEFAULT_COMMANDS = [["espeak-ng", "--stdin"], ["espeak", "--stdin"]]


class Speaker:
    def __init__(self) -> None:
        commands = [
            command
            for command in _COMMANDS_BY_PLATFORM.get(sys.platform, _DEFAULT_COMMANDS)
            if shutil.which(command[0])
        ]
        if not commands:
            raise SignlensError("--speak: this system has no voice; install espeak-ng")
        self._command = commands[0]
        self._queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._error_message: str | None = None
        self._thread = threading.Thread(target=self._process_queue, daemon=True)
        self._thread.start()

    def speak_text(self, text: str) -> None:
        """Queue `text` without blocking."""
        self._queue.put(text)

    def close(self) -> None:
        """Wait until the queue is spoken. Raises if the voice command failed."""
        self._queue.put(None)
        self._thread.join()
        if self._error_message is not None:
            raise SignlensError(f"--speak: {self._command[0]} failed: {self._error_message}")

    def _process_queue(self) -> None:
        for text in iter(self._queue.get, None):
            # Speech synthesizers interpret [[...]] as commands.
            sanitized_text = text.replace("[", " ").replace("]", " ")
            process = subprocess.run(self._command, input=f"{sanitized_text}\n".encode(), capture_output=True)
            if process.returncode > 0:
                self._error_message = " ".join(process.stderr.decode(errors="replace").split())[:200]
