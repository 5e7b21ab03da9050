"""The numerics. `routes.solve` chooses among them."""
