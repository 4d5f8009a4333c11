"""The errors that are shown without a traceback."""


class UserError(Exception):
    """Something that the user can fix. The message names the cause and the fix."""


class RunStopped(UserError):
    """Ends a whole run, since every later job would meet it too."""


class DiskFull(RunStopped):
    pass
