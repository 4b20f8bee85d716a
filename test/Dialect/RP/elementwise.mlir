// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @elementwise(%arg0: tensor<2xf32>, %arg1: tensor<2xi32>, %arg2: tensor<2xcomplex<f32>>, %arg3: tensor<2xbf16>, %arg4: tensor<2xf8E4M3FN>, %arg5: tensor<2xi1>, %arg6: tensor<f32>, %arg7: tensor<3xf32>) {
    %0 = rp.abs %arg0 : tensor<2xf32>
    %1 = rp.acos %arg0 : tensor<2xf32>
    %2 = rp.acosh %arg0 : tensor<2xf32>
    %3 = rp.asin %arg0 : tensor<2xf32>
    %4 = rp.asinh %arg0 : tensor<2xf32>
    %5 = rp.atan %arg0 : tensor<2xf32>
    %6 = rp.atanh %arg0 : tensor<2xf32>
    %7 = rp.cbrt %arg0 : tensor<2xf32>
    %8 = rp.ceil %arg0 : tensor<2xf32>
    %9 = rp.count_leading_zeros %arg1 : tensor<2xi32>
    %10 = rp.copy %arg0 : tensor<2xf32>
    %11 = rp.cosh %arg0 : tensor<2xf32>
    %12 = rp.cosine %arg0 : tensor<2xf32>
    %13 = rp.erf %arg0 : tensor<2xf32>
    %14 = rp.erfc %arg0 : tensor<2xf32>
    %15 = rp.erf_inv %arg0 : tensor<2xf32>
    %16 = rp.exponential %arg0 : tensor<2xf32>
    %17 = rp.exp2 %arg0 : tensor<2xf32>
    %18 = rp.exponential_minus_one %arg0 : tensor<2xf32>
    %19 = rp.floor %arg0 : tensor<2xf32>
    %20 = rp.imag %arg2 : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
    %21 = rp.is_finite %arg0 : (tensor<2xf32>) -> tensor<2xi1>
    %22 = rp.log %arg0 : tensor<2xf32>
    %23 = rp.log2 %arg0 : tensor<2xf32>
    %24 = rp.log_plus_one %arg0 : tensor<2xf32>
    %25 = rp.logistic %arg0 : tensor<2xf32>
    %26 = rp.negate %arg0 : tensor<2xf32>
    %27 = rp.not %arg1 : tensor<2xi32>
    %28 = rp.popcnt %arg1 : tensor<2xi32>
    %29 = rp.real %arg2 : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
    %30 = rp.round_nearest_afz %arg0 : tensor<2xf32>
    %31 = rp.round_nearest_even %arg0 : tensor<2xf32>
    %32 = rp.rsqrt %arg0 : tensor<2xf32>
    %33 = rp.sign %arg0 : tensor<2xf32>
    %34 = rp.sine %arg0 : tensor<2xf32>
    %35 = rp.sinh %arg0 : tensor<2xf32>
    %36 = rp.sqrt %arg0 : tensor<2xf32>
    %37 = rp.square %arg0 : tensor<2xf32>
    %38 = rp.tan %arg0 : tensor<2xf32>
    %39 = rp.tanh %arg0 : tensor<2xf32>
    %40 = rp.add %arg3, %arg3 : tensor<2xbf16>
    %41 = rp.and %arg1, %arg1 : tensor<2xi32>
    %42 = rp.atan2 %arg0, %arg0 : tensor<2xf32>
    %43 = rp.complex %arg0, %arg0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xcomplex<f32>>
    %44 = rp.divide %arg1, %arg1 : tensor<2xi32>
    %45 = rp.maximum %arg0, %arg0 : tensor<2xf32>
    %46 = rp.minimum %arg0, %arg0 : tensor<2xf32>
    %47 = rp.mulhi %arg1, %arg1 : tensor<2xi32>
    %48 = rp.multiply %arg0, %arg0 : tensor<2xf32>
    %49 = rp.next_after %arg4, %arg4 : tensor<2xf8E4M3FN>
    %50 = rp.or %arg1, %arg1 : tensor<2xi32>
    %51 = rp.power %arg0, %arg0 : tensor<2xf32>
    %52 = rp.remainder %arg1, %arg1 : tensor<2xi32>
    %53 = rp.shift_left %arg1, %arg1 : tensor<2xi32>
    %54 = rp.shift_right_arithmetic %arg1, %arg1 : tensor<2xi32>
    %55 = rp.shift_right_logical %arg1, %arg1 : tensor<2xi32>
    %56 = rp.subtract %arg0, %arg0 : tensor<2xf32>
    %57 = rp.xor %arg1, %arg1 : tensor<2xi32>
    %58 = rp.fma %arg3, %arg3, %arg3 : tensor<2xbf16>
    %59 = rp.convert %arg0 : (tensor<2xf32>) -> tensor<2xi8>
    %60 = rp.select %arg5, %arg0, %arg0 : tensor<2xi1>, tensor<2xf32>
    %61 = rp.clamp %arg6, %arg7, %arg6 : (tensor<f32>, tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
    %62 = rp.bitcast_convert %arg6 : (tensor<f32>) -> tensor<2xui16>
    %63 = rp.compare  LT, %arg0, %arg0,  TOTALORDER : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
    return
  }
}
