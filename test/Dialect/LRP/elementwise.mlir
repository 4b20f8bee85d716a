// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @elementwise(%arg0: memref<2xf32>, %arg1: memref<2xf32>, %arg2: memref<2xi32>, %arg3: memref<2xi32>, %arg4: memref<2xcomplex<f32>>, %arg5: memref<2xi1>, %arg6: memref<2xbf16>, %arg7: memref<2xbf16>, %arg8: memref<2xcomplex<f32>>, %arg9: memref<2xf8E4M3FN>, %arg10: memref<2xf8E4M3FN>, %arg11: memref<2xi8>, %arg12: memref<2xi1>, %arg13: memref<f32>, %arg14: memref<3xf32>, %arg15: memref<3xf32>, %arg16: memref<2xui16>) {
    lrp.abs(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.acos(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.acosh(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.asin(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.asinh(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.atan(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.atanh(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.cbrt(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.ceil(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.count_leading_zeros(%arg2, %arg3) : memref<2xi32>, memref<2xi32>
    lrp.copy(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.cosh(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.cosine(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.erf(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.erfc(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.erf_inv(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.exponential(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.exp2(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.exponential_minus_one(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.floor(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.imag(%arg4, %arg1) : memref<2xcomplex<f32>>, memref<2xf32>
    lrp.is_finite(%arg0, %arg5) : memref<2xf32>, memref<2xi1>
    lrp.log(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.log2(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.log_plus_one(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.logistic(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.negate(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.not(%arg2, %arg3) : memref<2xi32>, memref<2xi32>
    lrp.popcnt(%arg2, %arg3) : memref<2xi32>, memref<2xi32>
    lrp.real(%arg4, %arg1) : memref<2xcomplex<f32>>, memref<2xf32>
    lrp.round_nearest_afz(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.round_nearest_even(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.rsqrt(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.sign(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.sine(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.sinh(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.sqrt(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.square(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.tan(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.tanh(%arg0, %arg1) : memref<2xf32>, memref<2xf32>
    lrp.add(%arg6, %arg6, %arg7) : memref<2xbf16>, memref<2xbf16>, memref<2xbf16>
    lrp.and(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.atan2(%arg0, %arg0, %arg1) : memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.complex(%arg0, %arg0, %arg8) : memref<2xf32>, memref<2xf32>, memref<2xcomplex<f32>>
    lrp.divide(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.maximum(%arg0, %arg0, %arg1) : memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.minimum(%arg0, %arg0, %arg1) : memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.mulhi(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.multiply(%arg0, %arg0, %arg1) : memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.next_after(%arg9, %arg9, %arg10) : memref<2xf8E4M3FN>, memref<2xf8E4M3FN>, memref<2xf8E4M3FN>
    lrp.or(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.power(%arg0, %arg0, %arg1) : memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.remainder(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.shift_left(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.shift_right_arithmetic(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.shift_right_logical(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.subtract(%arg0, %arg0, %arg1) : memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.xor(%arg2, %arg2, %arg3) : memref<2xi32>, memref<2xi32>, memref<2xi32>
    lrp.fma(%arg6, %arg6, %arg6, %arg7) : memref<2xbf16>, memref<2xbf16>, memref<2xbf16>, memref<2xbf16>
    lrp.convert(%arg0, %arg11) : memref<2xf32>, memref<2xi8>
    lrp.select(%arg12, %arg0, %arg0, %arg1) : memref<2xi1>, memref<2xf32>, memref<2xf32>, memref<2xf32>
    lrp.clamp(%arg13, %arg14, %arg13, %arg15) : memref<f32>, memref<3xf32>, memref<f32>, memref<3xf32>
    lrp.bitcast_convert(%arg13, %arg16) : memref<f32>, memref<2xui16>
    lrp.compare(%arg0, %arg0, %arg5) {compare_type = #rp<comparison_type TOTALORDER>, comparison_direction = #rp<comparison_direction LT>} : memref<2xf32>, memref<2xf32>, memref<2xi1>
    return
  }
}
