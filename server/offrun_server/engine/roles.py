"""What a caller may do."""

import enum

from offrun import PermissionDenied


class Role(enum.IntEnum):
    """Each role may do all that those before it may."""

    CALL = 1  # Call published models.
    RUN = 2  # Also compile and run programs.
    PUBLISH = 3  # Also publish, load and unload models.

    def require(self, needed: Role, action: str) -> None:
        if self < needed:
            raise PermissionDenied(
                f"{action} needs a token with the role {needed.name.lower()!r}, but this one has {self.name.lower()!r}"
            )
