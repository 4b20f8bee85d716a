// RUN: rp-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xi32>) {
  // expected-error @+1 {{must be a float, or a fixed vector or a tensor of floats}}
  %0 = rp.reduce_precision %x, format = e5m2 : tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{'exponent_bits' failed to satisfy constraint: 32-bit signless integer attribute whose value is positive}}
  %0 = rp.reduce_precision %x, format = e0m2 : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{'mantissa_bits' failed to satisfy constraint: 32-bit signless integer attribute whose value is non-negative}}
  %0 = rp.reduce_precision %x, format = e5m-1 : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{unknown format 'fp8'; did you mean f8E4M3FN or f8E5M2?}}
  %0 = rp.round %x, format = fp8 : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a format}}
  %0 = rp.round %x : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot make a value of the block format 'mxfp4'}}
  %0 = rp.format "mxfp4"
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot compare 'f32' as SIGNED; use FLOAT}}
  %0 = rp.compare LT, %x, %x, SIGNED : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs 'tensor<4x2xi16>'}}
  %0 = rp.bitcast_convert %x : (tensor<4xf32>) -> tensor<4xi16>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot broadcast a dimension of size 4 to size 3}}
  %0 = rp.broadcast_in_dim %x, dims = [1] : (tensor<4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{reshapes 4 elements to 6}}
  %0 = rp.reshape %x : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{takes 2:5 of a dimension of size 4}}
  %0 = rp.slice %x [2:5] : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{has 0 twice among its dimensions}}
  %0 = rp.transpose %x, dims = [0, 0] : (tensor<4x2xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{but its operands give 'tensor<2x4xf32>'}}
  %0 = rp.transpose %x, dims = [1, 0] : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<32x64xf32>) {
  // expected-error @+1 {{contracts dimension 1 of size 64 with dimension 0 of size 32}}
  %0 = rp.dot_general %x, %x, contracting_dims = [1] x [0] : (tensor<32x64xf32>, tensor<32x64xf32>) -> tensor<32x64xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{unknown precision 'FASTEST'}}
  %0 = rp.dot %x, %x, precision = [FASTEST, HIGH] : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has 1 precision tags, but needs 2}}
  %0 = rp.dot %x, %x, precision = [HIGH] : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot accumulate in 'mxfp4'}}
  %0 = rp.dot %x, %x {accumulate = "mxfp4"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has 3 input features, but its kernel takes 2}}
  %0 = rp.convolution(%x, %x) dim_numbers = [b, f]x[i, o]->[b, f], window = {} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @+1 {{has the slice size 5 in dimension 0, which allows at most 1}}
  %0 = "rp.gather"(%x, %x) <{dimension_numbers = #rp.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 5>}> : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{has 1 among its dimensions, but the rank is 0}}
  %0 = rp.reduce(%x init: %x) applies rp.add across dimensions = [1] : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{has a region that returns ('tensor<f32>'), but it must return ('tensor<i1>')}}
  %0 = rp.while(%a = %x) : tensor<f32> cond { rp.return %a : tensor<f32> } do { rp.return %a : tensor<f32> }
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{unknown format 'fp8'}}
  %0 = "rp.round"(%x) <{format = #rp.format<"fp8">}> : (f32) -> f32
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{has an unknown format 'fp8'}}
  %0 = "rp.round"(%x) <{format = "fp8"}> : (f32) -> f32
  return
}

// -----

func.func @f(%x: tensor<?x3xf32>, %y: tensor<4x?xf32>) {
  // expected-error @+1 {{contracts dimension 1 of size 3 with dimension 0 of size 4}}
  %0 = rp.dot %x, %y : (tensor<?x3xf32>, tensor<4x?xf32>) -> tensor<?x?xf32>
  return
}

// -----

func.func @f(%x: tensor<?xf32>) {
  // expected-error @+1 {{is not on tensors of static shape, which a change of width needs}}
  %0 = rp.bitcast_convert %x : (tensor<?xf32>) -> tensor<?x2xf16>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{terms}}
  %0 = rp.round %x exact add (%x : tensor<4xf32>), format = "bf16" : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %y: tensor<4xf64>) {
  // expected-error @+1 {{a term}}
  %0 = rp.round %x exact sqrt (%y : tensor<4xf64>), format = "bf16" : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{supports 'exact' only for a format without a scale, not for 'mxfp4'}}
  %0 = rp.round %x exact sqrt (%x : tensor<4xf32>), format = "mxfp4" : tensor<4xf32>
  return
}
