"""Errors that a user can mend. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class ModalshiftError(Exception):
    """Base of every error that is reported as a message, without a traceback."""

    exit_status = 1


class DataError(ModalshiftError):
    """A file, a study or a case is at fault."""


class UsageError(ModalshiftError):
    """The command or its options are at fault."""

    exit_status = 2


class InterruptedRunError(ModalshiftError):
    """Training was asked to stop, and has saved what it needs to resume."""

    exit_status = 130


def describe_os_error(error: OSError) -> str:
    """The system's reason, such as a full disk, with the file that it concerns."""
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices` to a misspelt `word`, or lists them all."""
    choices = list(choices)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"The choices are: {', '.join(choices) or 'none'}."


def counted(number: int, noun: str) -> str:
    """For a message: `1 case`, `2 cases`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
