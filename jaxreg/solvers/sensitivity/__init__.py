"""How a minimizer moves when a target, a row or the penalty does. All of it follows from one Hessian."""
