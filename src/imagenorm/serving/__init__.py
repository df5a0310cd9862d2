"""A model behind its transform: the export, the server, and hand-overs to other stacks."""
