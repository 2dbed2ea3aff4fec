"""What the desk and the shop share: the database and signed tokens."""

import os
import time
from typing import Any

import jwt
import psycopg
from fastapi import HTTPException
from psycopg.rows import DictRow, dict_row

DATABASE_URL = os.environ["DATABASE_URL"]
KEY = jwt.Key.load(os.environ["DESK_SECRET"], "HS256")


def connect() -> psycopg.Connection[DictRow]:
    """In a `with` block, this is one transaction."""
    return psycopg.connect(DATABASE_URL, row_factory=dict_row)


def sign(name: str, audience: str, seconds: int) -> str:
    return jwt.encode({"sub": name, "aud": audience, "exp": int(time.time()) + seconds}, KEY, "HS256")


def verify(token: str, audience: str) -> str:
    """The name in a token. One that was made for another audience is refused, so roles cannot be swapped."""
    try:
        claims: dict[str, Any] = jwt.decode(token, KEY, ["HS256"], audience=audience)
    except jwt.InvalidAudienceError:
        raise HTTPException(403, f"This needs a {audience} token.") from None
    except jwt.InvalidTokenError:
        raise HTTPException(401, "Sign in again.", {"WWW-Authenticate": "Bearer"}) from None
    return str(claims["sub"])
