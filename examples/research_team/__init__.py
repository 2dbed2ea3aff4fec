"""A team of agents that answers a question from a folder of documents."""
