"""Fits the polynomials of the vectorised maths, and rewrites `engine/formulas/coefficients.py`.

Each is the shortest weighted least-squares fit on Chebyshev nodes that meets its tolerance.
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 50
NODES = 80
TARGET = Path(__file__).parents[1] / "src/rushlight/engine/formulas/coefficients.py"


def fit(function, low, high, weight, tolerance):
    angles = [mp.pi * (at + 0.5) / NODES for at in range(NODES)]
    points = [(low + high) / mp.mpf(2) + (high - low) * mp.cos(angle) / 2 for angle in angles]
    column = [weight(x) for x in points]
    residual = [function(x) * scale for x, scale in zip(points, column, strict=True)]
    monomials, basis, total = [mp.mpf(1)] + [0] * NODES, [], [0] * (NODES + 1)

    def minus(vector, factor, other):
        return [a - factor * b for a, b in zip(vector, other, strict=True)]

    while max(map(abs, residual)) > tolerance:  # Gram-Schmidt, one degree at a time
        for earlier, its_monomials in basis:
            share = mp.fdot(column, earlier) / mp.fdot(earlier, earlier)
            column = minus(column, share, earlier)
            monomials = minus(monomials, share, its_monomials)
        basis.append((column, monomials))
        share = mp.fdot(residual, column) / mp.fdot(column, column)
        residual, total = minus(residual, share, column), minus(total, -share, monomials)
        column = [x * each for x, each in zip(points, column, strict=True)]
        monomials = [0, *monomials[:-1]]
    return tuple(map(float, total[: len(basis)]))


def odd(function):
    """P, where function(x) = x + x z P(z) and z = x²."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def problems(bits):
    """For each name: what it stands for, the function, its interval and the error's weight."""
    single, quarter = bits == 32, (mp.pi / 4 + 0.01) ** 2
    return {
        "EXP": ("(exp(r) - 1 - r) / r²", lambda r: (mp.expm1(r) - r) / r**2, -0.35, 0.35, abs),
        "LOG": ("atanh(s) = s + s³ P(s²)", odd(mp.atanh), 0, 0.0295, abs),
        "LOG_TAIL": (
            "atanh(s) = s + s³ / 3 + s⁵ P(s²), to ten more bits",
            lambda z: (odd(mp.atanh)(z) - mp.mpf(1) / 3) / z,
            *(0, 0.0295, lambda z: 1024 * z * z),
        ),
        "SINH": ("sinh(x) = x + x³ P(x²)", odd(mp.sinh), 0, 1, abs),
        "SIN": ("sin(x) = x + x³ P(x²)", odd(mp.sin), 0, quarter, abs),
        "COS": (
            "cos(x) = 1 - x² / 2 + x⁴ P(x²)",
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            *(0, quarter, lambda z: z * z),
        ),
        "ASIN": ("asin(x) = x + x³ P(x²)", odd(mp.asin), 0, 0.25, abs),
        "ATAN": ("atan(x) = x + x³ P(x²)", odd(mp.atan), 0, 1, abs),
        "ERF": ("erf(x) = x + x P(x²)", lambda z: odd(mp.erf)(z) * z, 0, 1, lambda z: 1),
        "ERF_TAIL": (
            "erf(x) = 1 - exp(P(x - 1))",
            lambda u: mp.log(mp.erfc(1 + u)),
            *(0, 3 if single else 5, lambda u: mp.erfc(1 + u) + 2.0 ** (-16 if single else -45)),
        ),
        "ERFC": (
            "erfc(x) exp(x²) (1 + 2x) = 1 + P((x - 3) / (x + 3))",
            *(scaled_erfc, -1, 0.55 if single else 0.81, lambda t: 1),
        ),
        "ERFINV": (
            "erfinv(x) = x P(w - 2), where w = -log(1 - x²)",
            *(lambda u: erfinv_ratio(u + 2), -2, 2, lambda u: 1),
        ),
        "ERFINV_TAIL": (
            "erfinv(x) = x P(√w - 3) in float32, and x P(√w - 4) in float64",
            lambda u: erfinv_ratio((u + (3 if single else 4)) ** 2),
            *((-1, 1) if single else (-2, 2.02)),
            lambda u: 0.25,
        ),
        "NORMAL_TAIL": (
            "erfc(x / √2) / 2 = exp(P(x))",
            lambda x: mp.log(mp.ncdf(-x)),
            *(0, 6 if single else 8.5, lambda x: mp.ncdf(-x) + 2.0 ** (-20 if single else -48)),
        ),
        "LOG1P": (
            "log1p(x) = x + x² P(x), from 0 to 1",
            *(lambda x: (mp.log1p(x) - x) / x**2, 0, 1, abs),
        ),
        "LGAMMA": (
            "lgamma(2 + x) = x P(x)",
            *(lambda x: mp.loggamma(2 + x) / x, -0.5, 0.5, lambda x: 2),
        ),
    }


def main():
    lines = [
        '"""Polynomials by a float\'s bits, constant term first. Made by tools/coefficients.py."""'
    ]
    lines += ["", "# fmt: off"]
    for name, (meaning, *_) in problems(32).items():
        lines.append(f"{name} = {{  # {meaning}")
        for bits, tolerance, digits in ((32, 2.0**-25, 9), (64, 2.0**-54, 17)):
            found = [f"{each:.{digits}g}," for each in fit(*problems(bits)[name][1:], tolerance)]
            rows = [" ".join(found[at : at + 3]) for at in range(0, len(found), 3)]
            lines += [f"    {bits}: (", *(f"        {row}" for row in rows), "    ),"]
        lines.append("}")
    TARGET.write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
