"""How a table was predicted before it was learned."""
