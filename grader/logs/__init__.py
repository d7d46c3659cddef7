"""Reading logged transitions, and finding their causal graph."""

from grader.logs.discovery import discover
from grader.logs.encode import Log
from grader.logs.options import READ_OPTIONS
from grader.logs.read import read_log

__all__ = ["READ_OPTIONS", "Log", "discover", "read_log"]
