"""Credentials: where they come from, where they may go, and how they are added to a request.

A credential that is missing or refused raises a ToolError, which names what to set and holds no secret.
"""

from longrein.apis.credentials.authorizing import Credentials
from longrein.apis.credentials.kinds import Auth, Basic, Key, OAuth
from longrein.apis.credentials.origins import origin_of

__all__ = ["Auth", "Basic", "Credentials", "Key", "OAuth", "origin_of"]
