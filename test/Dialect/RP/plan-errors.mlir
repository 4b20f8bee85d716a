// RUN: rp-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{has a plan, and so cannot take 'accumulate'}}
  %0 = rp.dot %x, %x {accumulate = "bf16", plan = #rp.plan<method = direct, sum_type = f32>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{whose sum_type is 'i32', but its element types need 'f32'}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = i32>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xi32>) {
  // expected-error @+1 {{needs float operands, but has an operand of 'i32'}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = i32, lhs = <"bf16">>} : (tensor<8x8xi32>, tensor<8x8xi32>) -> tensor<8x8xi32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{whose sum_type is 'f16', but its element types need 'f32', or the same}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = f16, lhs = <"bf16">, rhs = <"bf16">>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2xf32>) {
  // expected-error @+1 {{cannot be computed by the method 'packed'}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = packed, sum_type = f32>} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{cannot be computed by the method 'gemm'; its shapes and precision allow direct, packed}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = gemm, sum_type = f32, lhs = <"bf16">>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{cannot be computed by the method 'panels'}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = panels, sum_type = f32>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{cannot be computed by the method 'reduction'}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = reduction, sum_type = f32>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{a plan's operands must be float formats without a scale or stochastic rounding, not 'int8'}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = f32, lhs = <"int8">>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{into 1 if not, but found 2}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = f32, lhs_pieces = 2>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{needs depth = 1, not 3}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = f32, depth = 3>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{a plan accumulates in a format without a scale}}
  %0 = rp.dot %x, %x {plan = #rp.plan<method = direct, sum_type = f32, accumulate = #rp.tensor_core<"h100">>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}
