// The functions from which the rules of the elementwise ops are built.

#ifndef RP_LIB_CODEGEN_ELEMENTS_FUNCTIONS_H
#define RP_LIB_CODEGEN_ELEMENTS_FUNCTIONS_H

#include "rp/Codegen/Elements/Pointwise.h"

namespace rp {

Element extremum(bool isMaximum, const Element &lhs, const Element &rhs,
                 Type type);

// Functions of integers, none of which traps.

Num unsignedLess(Num lhs, Num rhs);
Num integerQuotient(Num x, Num y, bool isSigned);
Num integerRemainder(Num x, Num y, bool isSigned);
Num integerPower(Num base, Num exponent, bool isSigned);
Num highHalf(Num x, Num y, bool isSigned);
Num shiftLeft(Num x, Num amount);
Num shiftRight(Num x, Num amount, bool repeatsSign);

// Float functions that depend on `type`, and return a value representable in
// it.

Num negateFloat(Num x, Type type);
Num nextAfter(const Element &from, const Element &toward, Type type);
Num fusedMultiplyAdd(Num a, Num b, Num c, Type type);

/// The coefficients run from the constant term up.
Num polynomial(Num x, ArrayRef<double> coefficients);

// Functions of f32 or f64 over their whole range.

Num exp(Num x);
Num exp2(Num x);
Num log(Num x);
Num log1p(Num x);
Num logistic(Num x);
Num sinh(Num x);
Num cosh(Num x);
Num tanh(Num x);
Num asinh(Num x);
Num acosh(Num x);
Num erf(Num x);
Num erfc(Num x);
Num erfInv(Num x);
Num remainder(Num x, Num y);
Num lgamma(Num x);
Num digamma(Num x);
Num polygamma(Num order, Num x);
Num zeta(Num power, Num start);
Num incompleteGamma(Num shape, Num x, bool isUpper);
/// e^-|x| times the modified Bessel function of order 0 or 1.
Num scaledBessel(int order, Num x);

/// The operators work in the precision of the parts. The functions below take
/// f64.
struct Complex {
  Complex operator+(Complex w) const { return {re + w.re, im + w.im}; }
  Complex operator-(Complex w) const { return {re - w.re, im - w.im}; }
  Complex operator*(Complex w) const {
    return {re * w.re - im * w.im, re * w.im + im * w.re};
  }
  Complex operator+(double x) const { return {re + x, im}; }
  Complex operator*(double x) const { return {re * x, im * x}; }
  Complex operator-() const { return {-re, -im}; }
  Complex timesI() const { return {-im, re}; }
  Complex overI() const { return {im, -re}; }
  Complex one() const { return {re.like(1), re.like(0)}; }
  Num isZero() const { return (re == 0) & (im == 0); }

  Num re, im;
};

Num magnitude(Complex z);
Complex sign(Complex z);
Complex divide(Complex z, Complex w);
Complex sqrt(Complex z);
Complex rsqrt(Complex z);
Complex cbrt(Complex z);
Complex power(Complex z, Complex w);
Complex exp(Complex z);
Complex exp2(Complex z);
Complex expm1(Complex z);
Complex log(Complex z);
Complex log1p(Complex z);
Complex logistic(Complex z);
Complex sinh(Complex z);
Complex cosh(Complex z);
Complex tanh(Complex z);
Complex asin(Complex z);
Complex acos(Complex z);
Complex acosh(Complex z);
Complex atanh(Complex z);
Complex atan2(Complex z, Complex w);

} // namespace rp

#endif // RP_LIB_CODEGEN_ELEMENTS_FUNCTIONS_H
