from support import D, Op, T
from support import Sample as S

WIDE = [S(T(19, low=-30, high=30)), S(T(values=[0.0, 1e-3, -2.0]))]
SHAPES = T(19, low=0.1, high=12, dtype="float32")  # PyTorch has no derivative for these
DEGREES = T(19, low=-1, high=12, dtype="int64")
POLYNOMIALS = [
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *"hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p".split(),
]
WITHOUT_GRADIENT = """
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1
    modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1
    spherical_bessel_j0
"""

OPS = [
    *(Op(name, WIDE) for name in ("i0", "special.i1")),
    *(Op(name, WIDE[:1]) for name in ("special.i0e", "special.i1e")),
    *(
        Op(name, [S(SHAPES, T(19, low=0.1, high=15))], "float32", [S(DEGREES, DEGREES)])
        for name in ("igamma", "igammac")
    ),
    Op("mvlgamma", [S(T(9, low=2, high=9), p) for p in (1, 4)], bad=[S(T(2), 0)]),
    Op("special.zeta", [S(2.5, T(9, low=0.5)), S(3, T(values=[-2.5, -0.3, 40.0]))], "float32"),
    *(
        Op(f"special.{name}", [S(T(19, low=-1.2, high=1.2), DEGREES)], order=0, slack=10)
        for name in POLYNOMIALS
    ),
    *(
        Op(f"special.{name}", [S(T(19, low=-2, high=9))], order=0)
        for name in WITHOUT_GRADIENT.split()
    ),
    Op(
        "kaiser_window",
        [S(0), S(1), S(7), S(8, False, 3.5, dtype=D("float64"))],
        "float32",
        [S(-1)],
        order=0,
    ),
]
