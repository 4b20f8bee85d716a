// The gamma and Bessel functions, which are elementwise.

def RP_BesselI0eOp : RP_Unary<"bessel_i0e", [RP_Float], "e^-|x| I0(x)",
    "The modified Bessel function of order 0, scaled so that it never overflows.",
    RP_Sample<["0.0, -1.0"], "1.0, 0.4658">, [RP_Transcendental, RP_Native]>;
def RP_BesselI1eOp : RP_Unary<"bessel_i1e", [RP_Float], "e^-|x| I1(x)",
    "The modified Bessel function of order 1, scaled so that it never overflows.",
    RP_Sample<["0.0, -1.0"], "0.0, -0.2079">, [RP_Transcendental, RP_Chlo]>;
def RP_DigammaOp : RP_Unary<"digamma", [RP_Float], "The derivative of lgamma",
    "Zero and the negative whole numbers give NaN.",
    RP_Sample<["1.0, -0.5"], "-0.5772, 0.0365">, [RP_Transcendental, RP_Chlo]>;
def RP_LgammaOp : RP_Unary<"lgamma", [RP_Float], "log |Gamma(x)|",
    "Zero, the negative whole numbers and both infinities give +inf.",
    RP_Sample<["2.0, 0.5"], "0.0, 0.5724">, [RP_Transcendental, RP_Chlo]>;

def RP_IgammaOp : RP_Binary<"igamma", [RP_Float], "The regularized lower incomplete gamma function",
    "The integral of t^(lhs-1) e^-t from 0 to rhs, divided by Gamma(lhs). A negative operand gives NaN.",
    RP_Sample<["1.0, 2.0", "1.0, 0.0"], "0.6321, 0.0">, [RP_Transcendental, RP_Native]>;
def RP_IgammacOp : RP_Binary<"igammac", [RP_Float], "1 - igamma(lhs, rhs)",
    "It stays accurate where `igamma` is close to 1.",
    RP_Sample<["1.0, 2.0", "1.0, 0.0"], "0.3679, 1.0">, [RP_Transcendental, RP_Native]>;
def RP_PolygammaOp : RP_Binary<"polygamma", [RP_Float], "The derivative of order lhs of digamma, at rhs",
    "An lhs that is negative or not whole gives NaN.",
    RP_Sample<["1.0, 2.0", "1.0, 1.0"], "1.6449, -2.4041">, [RP_Transcendental, RP_Chlo]>;
def RP_ZetaOp : RP_Binary<"zeta", [RP_Float], "Hurwitz's zeta function",
    "The sum of (rhs + k)^-lhs over k = 0, 1, ... An lhs below 1 gives NaN, as does a negative rhs unless lhs is whole.",
    RP_Sample<["2.0, 3.0", "1.0, 2.0"], "1.6449, 0.2021">, [RP_Transcendental, RP_Chlo]>;
