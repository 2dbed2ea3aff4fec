"""Who is calling. Replace this with your own sign-in: the desk needs only `Customer` and `Staff`."""

import hashlib
import secrets
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from .common import connect, sign, verify

TABLES = """
create table if not exists accounts (
    name text primary key, role text not null, salt bytea not null, hash bytea not null
)
"""
SESSION_SECONDS = 8 * 3600

router = APIRouter()
Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


class Login(BaseModel):
    name: str = Field(pattern=r"^[a-z0-9_.@-]{1,100}$")
    password: str = Field(min_length=8, max_length=200)

    def hash(self, salt: bytes) -> bytes:
        return hashlib.scrypt(self.password.encode(), salt=salt, n=2**14, r=8, p=5)


def create(login: Login, role: Literal["customer", "staff"]) -> bool:
    """False if the name is taken."""
    salt = secrets.token_bytes(16)
    row = [login.name, role, salt, login.hash(salt)]
    with connect() as db:
        return bool(db.execute("insert into accounts values (%s, %s, %s, %s) on conflict do nothing", row).rowcount)


@router.post("/signup", status_code=201)
def sign_up(login: Login) -> dict[str, str]:
    if not create(login, "customer"):
        raise HTTPException(409, "That name is taken.")
    return {"token": sign(login.name, "customer", SESSION_SECONDS)}


@router.post("/login")
def log_in(login: Login) -> dict[str, str]:
    with connect() as db:
        account = db.execute("select * from accounts where name = %s", [login.name]).fetchone()
    if not account or not secrets.compare_digest(login.hash(account["salt"]), account["hash"]):
        raise HTTPException(401, "Wrong name or password.")
    return {"token": sign(login.name, account["role"], SESSION_SECONDS)}


async def customer(bearer: Bearer) -> str:
    return verify(bearer.credentials, "customer")


async def staff(bearer: Bearer) -> str:
    return verify(bearer.credentials, "staff")


Customer = Annotated[str, Depends(customer)]
Staff = Annotated[str, Depends(staff)]
