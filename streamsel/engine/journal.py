"""What a run tells its user: progress as it goes, and notes and warnings that the model keeps."""

from streamsel.data.progress import Progress
from streamsel.errors import log, warn


class Journal:
    def __init__(self, progress: Progress | None) -> None:
        self.progress = progress or (lambda doing, done, total: None)
        self.notes: tuple[str, ...] = ()
        self.cautions: tuple[str, ...] = ()

    def note(self, message: str) -> None:
        """Say what was chosen for the user."""
        if message not in self.notes:
            log.info(message)
            self.notes += (message,)

    def caution(self, message: str) -> None:
        """Warn, once."""
        if message not in self.cautions:
            warn(message)
            self.cautions += (message,)
