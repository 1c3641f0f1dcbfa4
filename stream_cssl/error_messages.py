import sqlite3

from stream_cssl.errors import UserError
from stream_cssl_connectors.errors import ConnectorError


def plain_message(error: Exception) -> str | None:
    """What to tell the user, or None for a bug of ours, which deserves its traceback."""
    if isinstance(error, UserError | ConnectorError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'a file'}: {error.strerror}; check the path, its permissions and the free space"
    if type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError):
        return f"ledger.sqlite: {error}; check the disk and the permissions of `state_dir`, or restore it from a backup"
    return None
