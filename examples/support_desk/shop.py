"""The back end: orders and refunds. It knows nothing of agents, and shows a caller only their own orders."""

from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from .common import connect, verify

TABLES = """
create table if not exists orders (
    id serial primary key, customer text not null, item text not null, cents integer not null
);
create table if not exists refunds (
    key text primary key, order_id integer not null references orders, cents integer not null
);
create index if not exists orders_by_customer on orders (customer);
create index if not exists refunds_by_order on refunds (order_id);
"""
ORDERS = """
select id, item, cents, (select coalesce(sum(cents), 0) from refunds where order_id = orders.id) as refunded_cents
from orders where customer = %s
"""

app = FastAPI(title="Shop")


async def caller(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    return verify(bearer.credentials, "shop")


Customer = Annotated[str, Depends(caller)]


class Order(BaseModel):
    id: int
    item: str
    cents: int
    refunded_cents: int


class RefundRequest(BaseModel):
    cents: int = Field(gt=0, description="The amount to pay back, in euro cents.")


class Refund(BaseModel):
    order_id: int
    cents: int


@app.get("/orders")
def list_orders(customer: Customer) -> list[Order]:
    """List the customer's orders."""
    with connect() as db:
        return [Order(**row) for row in db.execute(ORDERS + "order by id", [customer])]


@app.get("/orders/{order_id}")
def get_order(order_id: int, customer: Customer) -> Order:
    """Get one of the customer's orders."""
    with connect() as db:
        if row := db.execute(ORDERS + "and id = %s", [customer, order_id]).fetchone():
            return Order(**row)
    raise HTTPException(404, "You have no such order.")


@app.post("/orders/{order_id}/refunds")
def refund_order(
    order_id: int, refund: RefundRequest, customer: Customer, idempotency_key: Annotated[str, Header()]
) -> Refund:
    """Pay back all or part of an order."""
    with connect() as db:
        # The lock makes an order's refunds take turns, so each sees those before it.
        if not db.execute(
            "select from orders where customer = %s and id = %s for update", [customer, order_id]
        ).rowcount:
            raise HTTPException(404, "You have no such order.")
        earlier = "select order_id, cents from refunds where key = %s and order_id = %s"
        if paid := db.execute(earlier, [idempotency_key, order_id]).fetchone():
            return Refund(**paid)
        (order,) = db.execute(ORDERS + "and id = %s", [customer, order_id])
        if refund.cents > (left := order["cents"] - order["refunded_cents"]):
            raise HTTPException(409, f"Only {left} cents of this order are left to refund.")
        db.execute("insert into refunds values (%s, %s, %s)", [idempotency_key, order_id, refund.cents])
    return Refund(order_id=order_id, cents=refund.cents)
