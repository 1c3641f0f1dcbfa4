class UserError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy, and needs no traceback."""


class DamagedDataError(UserError):
    """Something stored is missing or fails its checksum."""
