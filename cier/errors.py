"""The one error that is shown without a traceback."""


class UserError(Exception):
    """Something that the user can fix. The message names the cause and the fix."""
