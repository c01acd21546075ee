"""Why Charles could not be used. Each message names the fix.

CharlesError
├── AbsentError              nothing listens at its address, or something else does
├── InterfaceDisabledError   it runs, but its Web Interface is off
├── LoginError               it rejects the user or the password
├── RecordingStoppedError    it exports nothing while it does not record
└── SilentError              it took the request and then stalled

SilentServerError is both absent and silent.
"""

from flowtap_store.errors import FlowtapError

ASK_TO_CONFIRM = "Ask the user, then repeat with confirm=true (--confirm)."


class CharlesError(FlowtapError):
    """Charles could not be reached, or did not do what was asked."""


class AbsentError(CharlesError):
    """No Charles is at the address."""


class InterfaceDisabledError(CharlesError):
    """Its Web Interface is off."""


class LoginError(CharlesError):
    """Its Web Interface rejects the user or the password."""


class RecordingStoppedError(CharlesError):
    """Its session cannot be exported, because its recording is stopped."""


class SilentError(CharlesError):
    """It did not answer in time."""


class SilentServerError(AbsentError, SilentError):
    """Whatever listens at the address did not answer in time, and nothing suggests that it is Charles."""
