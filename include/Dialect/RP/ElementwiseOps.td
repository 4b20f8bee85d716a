// The ops that work on one element at a time.

class RP_PointwiseOp<string mnemonic, string text, list<Trait> traits, code declarations = "">
    : RP_Op<mnemonic, text, !listconcat([Pure, RP_Pointwise], traits)> {
  let results = (outs RP_DynamicTensor:$result);
  let extraClassDeclaration = declarations # [{
    static bool isCompatibleReturnTypes(::mlir::TypeRange l, ::mlir::TypeRange r) {
      return ::rp::areCompatible(l, r);
    }
  }];
}

class RP_SimpleOp<string mnemonic, string text, dag operands, list<Trait> traits>
    : RP_PointwiseOp<mnemonic, text, traits> {
  let tensors = operands;
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser,
                                         ::mlir::OperationState &state) {
      return parseSimpleOp(parser, state);
    }
    void $cppClass::print(::mlir::OpAsmPrinter &printer) {
      printSimpleOp(printer, *this);
    }
  }];
}

// Two elements of each operand and of the result, for an op's example.
class RP_Sample<list<string> operands, string result, string element = "f32",
                string resultElement = element> {
  defvar type = "tensor<2x" # element # ">";
  defvar resultType = "tensor<2x" # resultElement # ">";
  defvar names = !foreach(i, !range(operands), ["%x", "%y", "%z"][i]);
  string before = !interleave(!foreach(i, !range(operands),
      names[i] # " = rp.constant dense<[" # operands[i] # "]> : " # type # "\n"), "");
  string after = !interleave(names, ", ") # " : " #
      !if(!eq(type, resultType), type,
          "(" # !interleave(!listsplat(type, !size(operands)), ", ") # ") -> " # resultType) #
      "\n// %r = dense<[" # result # "]> : " # resultType;
}

// The result has the operands' type, unless one of `traits` determines it.
class RP_MappingOp<string mnemonic, string text, dag operands, string details,
                   RP_Sample sample, list<Trait> traits>
    : RP_SimpleOp<mnemonic, text, operands, !listconcat([Elementwise], traits,
        !if(!empty(!filter(t, traits, !or(!eq(t, RP_Inferred), !eq(t, SameOperandsAndResultShape)))),
            [SameOperandsAndResultType], []<Trait>))> {
  let description = details # "\n\n```mlir\n" # sample.before # "%r = rp." # mnemonic # " " #
                    sample.after # "\n```";
}

class RP_Unary<string mnemonic, list<Type> elements, string text, string details,
               RP_Sample sample, list<Trait> traits = []>
    : RP_MappingOp<mnemonic, text, (ins RP_DynamicOf<elements>:$operand), details, sample, traits>;

class RP_Binary<string mnemonic, list<Type> elements, string text, string details,
                RP_Sample sample, list<Trait> traits = []>
    : RP_MappingOp<mnemonic, text, (ins RP_DynamicOf<elements>:$lhs, RP_DynamicOf<elements>:$rhs),
                   details, sample, traits>;

def RP_AbsOp : RP_Unary<"abs", RP_Number, "Magnitude",
    "The magnitude of a complex number is real. The most negative integer stays as it is.",
    RP_Sample<["-1.5, 2.0"], "1.5, 2.0">, [RP_Cheap, RP_Inferred]>;
def RP_AcosOp : RP_Unary<"acos", RP_Inexact, "Inverse cosine",
    "In radians, from 0 to pi. A real operand beyond 1 in magnitude gives NaN.",
    RP_Sample<["1.0, 0.0"], "0.0, 1.5708">, [RP_Transcendental, RP_Chlo]>;
def RP_AcoshOp : RP_Unary<"acosh", RP_Inexact, "Inverse hyperbolic cosine",
    "A real operand below 1 gives NaN.",
    RP_Sample<["1.0, 2.0"], "0.0, 1.317">, [RP_Transcendental, RP_Chlo]>;
def RP_AsinOp : RP_Unary<"asin", RP_Inexact, "Inverse sine",
    "In radians, from -pi/2 to pi/2. A real operand beyond 1 in magnitude gives NaN.",
    RP_Sample<["0.5, -1.0"], "0.5236, -1.5708">, [RP_Transcendental, RP_Chlo]>;
def RP_AsinhOp : RP_Unary<"asinh", RP_Inexact, "Inverse hyperbolic sine",
    "It is finite for every finite operand.",
    RP_Sample<["0.0, 1.0"], "0.0, 0.8814">, [RP_Transcendental, RP_Chlo]>;
def RP_AtanOp : RP_Unary<"atan", RP_Inexact, "Inverse tangent",
    "In radians, from -pi/2 to pi/2.",
    RP_Sample<["0.0, 1.0"], "0.0, 0.7854">, [RP_Transcendental, RP_Chlo]>;
def RP_AtanhOp : RP_Unary<"atanh", RP_Inexact, "Inverse hyperbolic tangent",
    "1 and -1 give infinities, and a real operand outside [-1, 1] gives NaN.",
    RP_Sample<["0.0, 0.5"], "0.0, 0.5493">, [RP_Transcendental, RP_Chlo]>;
def RP_CbrtOp : RP_Unary<"cbrt", RP_Inexact, "Cube root",
    "A real root has the operand's sign. A complex one is the principal root.",
    RP_Sample<["-8.0, 27.0"], "-2.0, 3.0">, [RP_Transcendental]>;
def RP_CeilOp : RP_Unary<"ceil", [RP_Float], "Rounding up to a whole number",
    "The result is a float, with the operand's sign.",
    RP_Sample<["-1.5, 1.25"], "-1.0, 2.0">>;
def RP_ClzOp : RP_Unary<"count_leading_zeros", [RP_Int], "Number of leading zero bits",
    "Zero gives the type's width.",
    RP_Sample<["1, 0"], "31, 32", "i32">>;
def RP_CopyOp : RP_Unary<"copy", RP_Any, "The operand, unchanged",
    "The op comes from HLO, and `lrp.copy` copies a buffer. On tensors, `--canonicalize` removes it.",
    RP_Sample<["1.0, 2.0"], "1.0, 2.0">, [RP_MovesOnly, RP_Native]> {
  let hasCanonicalizeMethod = 1;
}
def RP_CoshOp : RP_Unary<"cosh", RP_Inexact, "Hyperbolic cosine",
    "It overflows only where the exact result does.",
    RP_Sample<["0.0, 1.0"], "1.0, 1.5431">, [RP_Transcendental, RP_Chlo]>;
def RP_CosineOp : RP_Unary<"cosine", RP_Inexact, "Cosine",
    "The operand is in radians, and may be of any size.",
    RP_Sample<["0.0, 1.0"], "1.0, 0.5403">, [RP_Transcendental]>;
def RP_ErfOp : RP_Unary<"erf", [RP_Float], "Error function",
    "The integral of 2 e^(-t^2) / sqrt(pi), from 0 to the operand.",
    RP_Sample<["0.0, 1.0"], "0.0, 0.8427">, [RP_Transcendental, RP_Chlo]>;
def RP_ErfcOp : RP_Unary<"erfc", [RP_Float], "1 - erf(x)",
    "It stays accurate where `erf` is close to 1.",
    RP_Sample<["0.0, 1.0"], "1.0, 0.1573">, [RP_Transcendental, RP_Chlo]>;
def RP_ErfInvOp : RP_Unary<"erf_inv", [RP_Float], "Inverse of erf",
    "1 and -1 give infinities, and an operand outside [-1, 1] gives NaN.",
    RP_Sample<["0.0, 0.5"], "0.0, 0.4769">, [RP_Transcendental, RP_Chlo]>;
def RP_ExpOp : RP_Unary<"exponential", RP_Inexact, "e^x",
    "A result below the normal range is subnormal, not zero.",
    RP_Sample<["0.0, 1.0"], "1.0, 2.7183">, [RP_Transcendental]>;
def RP_Exp2Op : RP_Unary<"exp2", RP_Inexact, "2^x",
    "A whole operand gives an exact power of two.",
    RP_Sample<["-1.0, 3.0"], "0.5, 8.0">, [RP_Transcendental]>;
def RP_Expm1Op : RP_Unary<"exponential_minus_one", RP_Inexact, "e^x - 1",
    "It stays accurate near 0.",
    RP_Sample<["0.0, 1.0"], "0.0, 1.7183">, [RP_Transcendental]>;
def RP_FloorOp : RP_Unary<"floor", [RP_Float], "Rounding down to a whole number",
    "The result is a float, with the operand's sign.",
    RP_Sample<["-1.5, 1.25"], "-2.0, 1.0">>;
def RP_ImagOp : RP_Unary<"imag", RP_Inexact, "Imaginary part",
    "The imaginary part of a real number is 0.",
    RP_Sample<["(1.0, 2.0), (3.0, 4.0)"], "2.0, 4.0", "complex<f32>", "f32">, [RP_Cheap, RP_Inferred]>;
def RP_IsFiniteOp : RP_Unary<"is_finite", [RP_Float], "Neither infinite nor NaN",
    "Zeros and subnormals are finite.",
    RP_Sample<["1.0, 0x7F800000"], "true, false", "f32", "i1">, [RP_Cheap, RP_Inferred]>;
def RP_LogOp : RP_Unary<"log", RP_Inexact, "Natural logarithm",
    "Zero gives -inf, and a negative real operand gives NaN.",
    RP_Sample<["1.0, 2.0"], "0.0, 0.6931">, [RP_Transcendental]>;
def RP_Log2Op : RP_Unary<"log2", RP_Inexact, "Logarithm to base 2",
    "A power of two gives its exact exponent.",
    RP_Sample<["0.5, 8.0"], "-1.0, 3.0">, [RP_Transcendental]>;
def RP_Log1pOp : RP_Unary<"log_plus_one", RP_Inexact, "log(1 + x)",
    "It stays accurate near 0.",
    RP_Sample<["0.0, 1.0"], "0.0, 0.6931">, [RP_Transcendental]>;
def RP_LogisticOp : RP_Unary<"logistic", RP_Inexact, "1 / (1 + e^-x)",
    "The sigmoid, as one op: nothing within it overflows or rounds to a narrow type.",
    RP_Sample<["0.0, 1.0"], "0.5, 0.7311">, [RP_Transcendental]>;
def RP_NegateOp : RP_Unary<"negate", RP_Number, "Negation",
    "Integers wrap. A float type without a negative zero keeps its zero.",
    RP_Sample<["1.5, -2.0"], "-1.5, 2.0">, [RP_Cheap]>;
def RP_NotOp : RP_Unary<"not", RP_Bits, "Bitwise complement",
    "On i1 it is the logical not.",
    RP_Sample<["0, 5"], "-1, -6", "i32">, [RP_Cheap]>;
def RP_PopcntOp : RP_Unary<"popcnt", [RP_Int], "Number of one bits",
    "A negative number counts in two's complement.",
    RP_Sample<["7, -1"], "3, 32", "i32">>;
def RP_RealOp : RP_Unary<"real", RP_Inexact, "Real part",
    "A real operand is returned unchanged.",
    RP_Sample<["(1.0, 2.0), (3.0, 4.0)"], "1.0, 3.0", "complex<f32>", "f32">, [RP_Cheap, RP_Inferred]>;
def RP_RoundAwayOp : RP_Unary<"round_nearest_afz", [RP_Float], "Nearest whole number, ties away from zero",
    "The result is a float. `rp.round` rounds to a format instead.",
    RP_Sample<["2.5, -0.5"], "3.0, -1.0">>;
def RP_RoundEvenOp : RP_Unary<"round_nearest_even", [RP_Float], "Nearest whole number, ties to even",
    "The result is a float. `rp.round` rounds to a format instead.",
    RP_Sample<["2.5, 3.5"], "2.0, 4.0">>;
def RP_RsqrtOp : RP_Unary<"rsqrt", RP_Inexact, "1 / sqrt(x)",
    "It is a square root and a division, never a processor's estimate.",
    RP_Sample<["4.0, 0.25"], "0.5, 2.0">, [RP_Transcendental]>;
def RP_SignOp : RP_Unary<"sign", RP_Number, "x / |x|",
    "Zeros and NaN stay as they are.",
    RP_Sample<["-3.0, 0.0"], "-1.0, 0.0">>;
def RP_SineOp : RP_Unary<"sine", RP_Inexact, "Sine",
    "The operand is in radians, and may be of any size.",
    RP_Sample<["0.0, 1.0"], "0.0, 0.8415">, [RP_Transcendental]>;
def RP_SinhOp : RP_Unary<"sinh", RP_Inexact, "Hyperbolic sine",
    "It overflows only where the exact result does.",
    RP_Sample<["0.0, 1.0"], "0.0, 1.1752">, [RP_Transcendental, RP_Chlo]>;
def RP_SqrtOp : RP_Unary<"sqrt", RP_Inexact, "Square root",
    "A real root is correctly rounded, and a negative real operand gives NaN.",
    RP_Sample<["4.0, 2.0"], "2.0, 1.4142">, [RP_Transcendental]>;
def RP_SquareOp : RP_Unary<"square", RP_Number, "x * x",
    "The result is bit-identical to that of `rp.multiply`.",
    RP_Sample<["-3.0, 0.5"], "9.0, 0.25">, [RP_Cheap, RP_Chlo]>;
def RP_TanOp : RP_Unary<"tan", RP_Inexact, "Tangent",
    "The operand is in radians, and may be of any size.",
    RP_Sample<["0.0, 1.0"], "0.0, 1.5574">, [RP_Transcendental]>;
def RP_TanhOp : RP_Unary<"tanh", RP_Inexact, "Hyperbolic tangent",
    "A large real operand gives exactly 1 or -1.",
    RP_Sample<["1.0, -20.0"], "0.7616, -1.0">, [RP_Transcendental]>;

def RP_AddOp : RP_Binary<"add", RP_Any, "Sum",
    "Integers wrap. On i1 it is the logical or.",
    RP_Sample<["1.0, 256.0", "2.0, 1.0"], "3.0, 256.0", "bf16">, [RP_Cheap]>;
def RP_AndOp : RP_Binary<"and", RP_Bits, "Bitwise and",
    "On i1 it is the logical and.",
    RP_Sample<["12, -1", "10, 5"], "8, 5", "i32">, [RP_Cheap, Commutative]>;
def RP_Atan2Op : RP_Binary<"atan2", RP_Inexact, "Angle of the point (rhs, lhs)",
    "In radians, from -pi to pi.",
    RP_Sample<["1.0, 0.0", "1.0, -1.0"], "0.7854, 3.1416">, [RP_Transcendental]>;
def RP_ComplexOp : RP_Binary<"complex", [F32, F64], "lhs + i * rhs",
    "Both parts keep their bits, so an infinity in one part does not affect the other.",
    RP_Sample<["1.0, 3.0", "2.0, 4.0"], "(1.0, 2.0), (3.0, 4.0)", "f32", "complex<f32>">, [SameTypeOperands, RP_Inferred]>;
def RP_DivideOp : RP_Binary<"divide", RP_Number, "Quotient",
    "Integer division rounds toward zero, and dividing an integer by 0 sets all bits.",
    RP_Sample<["-7, 7", "2, 0"], "-3, -1", "i32">>;
def RP_MaximumOp : RP_Binary<"maximum", RP_Any, "The larger operand",
    "NaN propagates, and -0 is below +0. Complex numbers compare as in `rp.compare`.",
    RP_Sample<["1.0, 5.0", "2.0, 3.0"], "2.0, 5.0">, [RP_Cheap]>;
def RP_MinimumOp : RP_Binary<"minimum", RP_Any, "The smaller operand",
    "NaN propagates, and -0 is below +0. Complex numbers compare as in `rp.compare`.",
    RP_Sample<["1.0, 5.0", "2.0, 3.0"], "1.0, 3.0">, [RP_Cheap]>;
def RP_MulhiOp : RP_Binary<"mulhi", [RP_Int], "The high half of the full product",
    "It is signed or unsigned, as the type is.",
    RP_Sample<["65536, -1", "65536, 1"], "1, -1", "i32">, [RP_Chlo, Commutative]>;
def RP_MultiplyOp : RP_Binary<"multiply", RP_Any, "Product",
    "Integers wrap. On i1 it is the logical and. It is never fused with an addition.",
    RP_Sample<["1.5, -2.0", "2.0, 4.0"], "3.0, -8.0">, [RP_Cheap]>;
def RP_NextAfterOp : RP_Binary<"next_after", [RP_Float], "The next value after lhs in the direction of rhs",
    "If the two are equal, the result is rhs.",
    RP_Sample<["1.0, 1.0", "2.0, 0.0"], "1.125, 0.9375", "f8E4M3FN">, [RP_Chlo]>;
def RP_OrOp : RP_Binary<"or", RP_Bits, "Bitwise or",
    "On i1 it is the logical or.",
    RP_Sample<["12, 0", "10, 5"], "14, 5", "i32">, [RP_Cheap, Commutative]>;
def RP_PowerOp : RP_Binary<"power", RP_Number, "lhs to the power of rhs",
    "An integer other than 1 and -1 to a negative power is 0.",
    RP_Sample<["2.0, 9.0", "3.0, 0.5"], "8.0, 3.0">, [RP_Transcendental]>;
def RP_RemainderOp : RP_Binary<"remainder", [RP_Int, RP_Float], "Remainder with the sign of lhs",
    "The remainder of floats is exact. For integers, an rhs of 0 returns lhs.",
    RP_Sample<["-7, 7", "2, 0"], "-1, 7", "i32">>;
def RP_ShiftLeftOp : RP_Binary<"shift_left", [RP_Int], "Left shift",
    "A shift by the width or more gives 0.",
    RP_Sample<["3, 3", "2, 32"], "12, 0", "i32">>;
def RP_ShiftRightArithmeticOp : RP_Binary<"shift_right_arithmetic", [RP_Int], "Right shift that repeats the sign bit",
    "A shift by the width or more leaves copies of that bit.",
    RP_Sample<["-8, -8", "1, 40"], "-4, -1", "i32">>;
def RP_ShiftRightLogicalOp : RP_Binary<"shift_right_logical", [RP_Int], "Right shift that fills with zeros",
    "A shift by the width or more gives 0.",
    RP_Sample<["-1, -1", "28, 32"], "15, 0", "i32">>;
def RP_SubtractOp : RP_Binary<"subtract", RP_Number, "Difference",
    "Integers wrap.",
    RP_Sample<["1.0, 5.0", "2.0, 3.0"], "-1.0, 2.0">, [RP_Cheap]>;
def RP_XorOp : RP_Binary<"xor", RP_Bits, "Bitwise exclusive or",
    "On i1 it is true where the two differ.",
    RP_Sample<["12, 5", "10, 5"], "6, 0", "i32">, [RP_Cheap, Commutative]>;

def RP_FmaOp : RP_MappingOp<"fma", "a * b + c, with a single rounding",
    (ins RP_DynamicOf<[RP_Float]>:$a, RP_DynamicOf<[RP_Float]>:$b, RP_DynamicOf<[RP_Float]>:$c),
    "The product is exact, in every float type.",
    RP_Sample<["17.0, 2.0", "17.0, 3.0", "-288.0, 1.0"], "1.0, 7.0", "bf16">, [RP_Cheap]>;

def RP_ConvertOp : RP_Unary<"convert", RP_Any, "Conversion with a single rounding",
    "Floats round to nearest even. Conversion of a float to an integer truncates and saturates, and NaN gives 0.",
    RP_Sample<["-2.75, 300.0"], "-2, 127", "f32", "i8">, [RP_Cheap, SameOperandsAndResultShape]> {
  let hasFolder = 1;
}

def RP_SelectOp : RP_SimpleOp<"select", "on_true where pred holds, else on_false",
    (ins RP_DynamicOf<[RP_Bool]>:$pred, RP_DynamicTensor:$on_true, RP_DynamicTensor:$on_false),
    [RP_Cheap, RP_MovesOnly, RP_Inferred]> {
  let description = [{
    A `pred` of rank 0 applies to every element.

    ```mlir
    %p = rp.constant dense<[true, false]> : tensor<2xi1>
    %x = rp.constant dense<[1.0, 2.0]> : tensor<2xf32>
    %y = rp.constant dense<[3.0, 4.0]> : tensor<2xf32>
    %r = rp.select %p, %x, %y : tensor<2xi1>, tensor<2xf32>
    // %r = dense<[1.0, 4.0]> : tensor<2xf32>
    ```
  }];
}

def RP_ClampOp : RP_SimpleOp<"clamp", "minimum(maximum(operand, min), max)",
    (ins RP_DynamicTensor:$min, RP_DynamicTensor:$operand, RP_DynamicTensor:$max),
    [RP_Cheap, RP_Inferred]> {
  let description = [{
    A bound of rank 0 applies to every element.

    ```mlir
    %low = rp.constant dense<0.0> : tensor<f32>
    %high = rp.constant dense<6.0> : tensor<f32>
    %x = rp.constant dense<[-1.0, 2.0, 9.0]> : tensor<3xf32>
    %r = rp.clamp %low, %x, %high : (tensor<f32>, tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
    // %r = dense<[0.0, 2.0, 6.0]> : tensor<3xf32>
    ```
  }];
}

def RP_BitcastConvertOp : RP_Op<"bitcast_convert", "The same bits as another type", [Pure, RP_Cheap]> {
  let description = [{
    Between types of different widths, the narrower side has one more dimension,
    the last, which runs from the low bits to the high bits. The shapes must then
    be static.

    ```mlir
    %x = rp.constant dense<1.0> : tensor<f32>
    %r = rp.bitcast_convert %x : (tensor<f32>) -> tensor<2xui16>
    // %r = dense<[0, 0x3F80]> : tensor<2xui16>
    ```
  }];
  let tensors = (ins RP_DynamicTensor:$operand);
  let results = (outs RP_DynamicTensor:$result);
  let assemblyFormat = "$operand attr-dict `:` custom<SameType>(type($operand), type($result))";
  let hasVerifier = 1;
}

def RP_CompareOp : RP_PointwiseOp<"compare", "Comparison",
    [RP_Cheap, Elementwise, SameOperandsElementType, RP_Inferred]> {
  let description = [{
    `TOTALORDER` orders floats as -NaN < -inf < -0 < +0 < inf < NaN. Complex
    numbers compare by real part, then by imaginary part.

    ```mlir
    %x = rp.constant dense<[-0.0, 2.0]> : tensor<2xf32>
    %y = rp.constant dense<[0.0, 1.0]> : tensor<2xf32>
    %r = rp.compare LT, %x, %y, TOTALORDER : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
    // %r = dense<[true, false]> : tensor<2xi1>
    ```
  }];
  let tensors = (ins RP_DynamicTensor:$lhs, RP_DynamicTensor:$rhs);
  let attributes = (ins RP_DirectionAttr:$comparison_direction,
                        OptionalAttr<RP_OrderingAttr>:$compare_type);
  let assemblyFormat = [{
    $comparison_direction `,` $lhs `,` $rhs (`,` $compare_type^)? attr-dict `:`
    functional-type(operands, results)
  }];
}
