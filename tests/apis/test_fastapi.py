"""The description that a FastAPI app serves, with no adjustment."""

import datetime
import enum
import json
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Form, Header, UploadFile
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, Json

from longrein.apis import Api, Key
from longrein.errors import UsageError
from tests.apis.serving import result_of, running, saved

app = FastAPI(title="Help Desk")


class Priority(enum.StrEnum):
    LOW = "low"
    HIGH = "high"


class Change(BaseModel):
    title: str | None = Field(None, examples=["Printer"])
    due: datetime.date | None = None


@app.get("/tickets", dependencies=[Depends(HTTPBearer())])
def list_tickets(priority: Priority | None = None, since: datetime.date | None = None):
    return [priority, since]


@app.patch("/tickets/{number}")
def change_ticket(number: int, change: Change):
    return change.model_dump(exclude_unset=True)


@app.post("/files")
async def attach(note: Annotated[str, Form()], file: UploadFile | None = None, more: list[UploadFile] | None = None):
    return [note, *[[one.filename, one.content_type, await one.read()] for one in [file, *(more or ())] if one]]


@app.get("/a")
@app.get("/b")
def twice(): ...


async def test_tools_are_named_after_their_functions():
    async with running(app) as url:
        api = Api(url, exclude="attach_files_post")
        names = [tool.name for tool in await api.list_tools()]
    assert names == ["list_tickets", "change_ticket", "twice_b_get", "twice_a_get"]
    assert api.instructions() == "API help_desk: Help Desk"
    assert api.known_tools()[1].parameters["properties"]["title"]["description"] == "Example: Printer"


@pytest.mark.parametrize("chosen", ["get", "delete"])
def test_a_route_with_two_methods_has_the_same_names_whichever_its_id_took(chosen, tmp_path):
    item = {method: {"operationId": f"cart_items_{chosen}"} for method in ("get", "delete")}
    tools = Api(saved(tmp_path, {"openapi": "3.1.0", "paths": {"/items": item}})).known_tools()
    assert {tool.name: tool.operation.method for tool in tools} == {
        "cart_items_get": "GET",
        "cart_items_delete": "DELETE",
    }


async def test_json_in_a_form_field_is_no_file():
    mixed = FastAPI()

    @mixed.post("/files")
    def upload(about: Annotated[Json[dict], Form()], file: UploadFile):
        return [about, file.filename]

    async with running(mixed) as url:
        file = {"filename": "a.txt", "text": "a"}
        result = await result_of(Api(url, writes="allow"), "upload", about='{"a": 1}', file=file)
    assert result.text == '[{"a":1},"a.txt"]'


async def test_enums_dates_and_optional_values():
    async with running(app) as url:
        api = Api(url, auth="a token", writes="allow")
        listed = await result_of(api, "list_tickets", priority="high", since="2026-01-02")
        wrong = await result_of(api, "list_tickets", priority="urgent")
        cleared = await result_of(api, "change_ticket", number=1, due=None)
    assert (listed.text, cleared.text) == ('["high","2026-01-02"]', '{"due":null}')
    assert 'priority: "urgent" is not one of "low" or "high".' in wrong.text


async def test_optional_files():
    file = {"filename": "é.csv", "text": "a,é\n"}
    async with running(app) as url:
        api = Api(url, writes="allow")
        some = await result_of(api, "attach", note="n", file=file, more=[file, file])
        none = await result_of(api, "attach", note="n", file=None)
    assert json.loads(some.text) == ["n", *[["é.csv", "text/csv", "a,é\n"]] * 3]
    assert none.text == '["n"]'


async def test_the_model_is_not_asked_for_a_key_that_auth_gives():
    keyed = FastAPI()

    @keyed.get("/check")
    def check(x_api_key: Annotated[str, Header()]):
        return x_api_key == "the key"

    async with running(keyed) as url:
        assert (await result_of(Api(url, auth=Key("the key", header="X-API-Key")), "check")).text == "true"


async def test_the_docs_page_points_to_the_description():
    async with running(app) as url:
        with pytest.raises(UsageError, match=r"web page.*/openapi\.json"):
            await Api(url.replace("openapi.json", "docs")).list_tools()
