// The sum of 1/n for n up to 100,000 is 12.0901. In a narrow format it stalls
// once a term is less than half a unit of the sum, unless rounding is stochastic:
//
//   rp-run harmonic.mlir --round-at=existing --round=bf16             5.0625
//   rp-run harmonic.mlir --round-at=existing --round=f16              7.0859
//   rp-run harmonic.mlir --round-at=existing --round=f16+stochastic   about 12
func.func @main() -> tensor<f32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %one = rp.constant dense<1.0> : tensor<f32>
  %last = rp.constant dense<100000.0> : tensor<f32>
  %end:2 = rp.while(%n = %one, %sum = %zero) : tensor<f32>, tensor<f32> cond {
    %more = rp.compare LE, %n, %last : (tensor<f32>, tensor<f32>) -> tensor<i1>
    rp.return %more : tensor<i1>
  } do {
    %exact = rp.divide %one, %n : tensor<f32>
    %term = rp.round %exact, format = "f32" : tensor<f32>
    %added = rp.add %sum, %term : tensor<f32>
    %rounded = rp.round %added, format = "f32" : tensor<f32>
    %next = rp.add %n, %one : tensor<f32>
    rp.return %next, %rounded : tensor<f32>, tensor<f32>
  }
  return %end#1 : tensor<f32>
}
