// RUN: rp-opt %s --split-input-file --verify-diagnostics

func.func @unknown(%x: tensor<f32>) {
  // expected-error @+1 {{has the unknown attribute 'rp.insde'}}
  %0 = rp.negate %x {rp.insde} : tensor<f32>
  return
}

// -----

func.func @misplaced(%x: tensor<f32>) {
  // expected-error @+1 {{has 'rp.weight', which is not allowed on an op}}
  %0 = rp.negate %x {rp.weight} : tensor<f32>
  return
}

// -----

// expected-error @+1 {{has 'rp.origin' = "x", which must be a location}}
func.func @wrong_kind(%x: tensor<f32> {rp.origin = "x"}) {
  return
}

// -----

// expected-error @+1 {{which must be "causal", "seq2seq" or "aligned"}}
module attributes {rp.labels = "shifted"} {
}
