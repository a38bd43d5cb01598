"""Loading, hashing and bundling of user-defined code."""
