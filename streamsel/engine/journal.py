"""What a run tells its user: progress as it goes, and notes and warnings that the model keeps."""

from streamsel.data.progress import Progress
from streamsel.errors import log, warn


class Journal:
    def __init__(self, progress: Progress | None) -> None:
        self.progress = progress or (lambda doing, done, total: None)
        self.notes: tuple[str, ...] = ()
        self.cautions: tuple[str, ...] = ()
        #: Whether they are only kept for the model, as the user has been told before.
        self.silent = False

    def note(self, message: str) -> None:
        """Say what was chosen for the user."""
        if message not in self.notes:
            self.notes += (message,)
            if not self.silent:
                log.info(message)

    def caution(self, message: str) -> None:
        """Warn, once."""
        if message not in self.cautions:
            self.cautions += (message,)
            if not self.silent:
                warn(message)
