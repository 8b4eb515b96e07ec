"""Self-contained HTML pages that show a solution or a batch."""
