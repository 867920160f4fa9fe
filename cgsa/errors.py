"""Failures that the user can mend, and how a program reports them."""

import sys
from collections.abc import Callable, Collection, Iterable


class UserError(Exception):
    """Bad input. The message names the cause and the fix."""

    exit_code = 2


class TrainingError(UserError):
    """A run that began cannot go on."""

    exit_code = 1


class StoppedBySignalError(UserError):
    """A run saved itself and stopped because it was asked to."""

    exit_code = 130


def exit_on_user_error(main: Callable[..., object], *args: object) -> None:
    """Call `main`; what is no bug of ours becomes one line and an exit code, not a traceback."""
    try:
        main(*args)
    except UserError as error:
        message, code = str(error), error.exit_code
    except OSError as error:
        message, code = first_line(error), 1
    except KeyboardInterrupt:
        message, code = "interrupted", StoppedBySignalError.exit_code
    else:
        return
    print(f"cgsa: {message}", file=sys.stderr)
    raise SystemExit(code)


def check_choice(key: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise UserError(f"{key} is {value!r}; use one of: {', '.join(map(str, choices))}")


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
