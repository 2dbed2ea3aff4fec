"""Creates the tables, and adds an account or an order."""

import argparse
import secrets

from . import accounts, shop
from .common import connect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for role in ("customer", "staff"):
        commands.add_parser(role, help="add an account, and print its password").add_argument("name")
    order = commands.add_parser("order", help="add an order, and print its number")
    order.add_argument("customer")
    order.add_argument("item")
    order.add_argument("cents", type=int)
    args = parser.parse_args()

    with connect() as db:
        db.execute(shop.TABLES + accounts.TABLES)
    if args.command == "order":
        insert = "insert into orders (customer, item, cents) values (%s, %s, %s) returning id"
        with connect() as db:
            (row,) = db.execute(insert, [args.customer, args.item, args.cents])
        print(row["id"])
    else:
        login = accounts.Login(name=args.name, password=secrets.token_urlsafe(12))
        if not accounts.create(login, args.command):
            parser.error("That name is taken.")
        print(login.password)


if __name__ == "__main__":
    main()
