"""θ = (XᵀX + λA)⁻¹ Xᵀy solves ridge regression at once, even with more features than rows."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import formulas

random = np.random.default_rng(0)
m, n, lam = 8, 20, 1.0
X, y = random.normal(size=(m, n)), random.normal(size=m)
design, A = np.column_stack([np.ones(m), X]), np.diag([0.0] + [1.0] * n)

figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
ranks = {}
for strength in (0, 1e-4, lam):
    matrix = design.T @ design + strength * A
    ranks[strength] = np.linalg.matrix_rank(matrix)
    print(f"λ = {strength:g}: XᵀX + λA has rank {ranks[strength]} of {n + 1}")
    ax.semilogy(range(1, n + 2), np.linalg.svdvals(matrix), ".-", label=f"λ = {strength:g}")
ax.set(
    xlabel="position", xticks=range(1, n + 2, 4), ylabel="eigenvalue of XᵀX + λA", title="8 rows, 20 features"
)
ax.legend()
figure.savefig("normal_equation.png")

theta = np.linalg.solve(design.T @ design + lam * A, design.T @ y)
answers = {
    "formulas.normal_equation": formulas.normal_equation(X, y, lam),
    "fit": jaxreg.fit(jaxreg.linear(), X, y, lam).params,
    "train": jaxreg.train(jaxreg.linear(), X, y, lam, steps=20_000, tol=1e-12).params,
}
gaps = {name: np.abs(np.append(b, w) - theta).max() for name, (w, b) in answers.items()}
for name, gap in gaps.items():
    print(f"{name} is within {gap:.0e} of θ")
