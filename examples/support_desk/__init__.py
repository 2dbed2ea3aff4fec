"""A support desk whose agent acts for the signed-in customer, and whose refunds wait for staff."""
