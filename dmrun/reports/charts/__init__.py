"""Charts. Each is one small panel, so that a page of charts reflows to any width."""
