// A product with x + (alpha u + beta v)[parents], which saves a dispatch of prolong.wgsl.
// uses: threads common slices fold product

struct Factors {
    @align(16) alpha: Factor,
    @align(16) beta: Factor,  // a constant of 0 leaves v out
}

@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(7) var<uniform> factors: Factors;
@group(0) @binding(8) var<storage, read> registers: array<Scalar>;
@group(0) @binding(9) var<storage, read> parents: array<u32>;
@group(0) @binding(13) var<storage, read> u: array<Real>;
@group(0) @binding(14) var<storage, read> v: array<Real>;

fn operand(i: u32) -> Real {
    let alpha = Real(Scalar(factors.alpha.constant) * registers[factors.alpha.index]);
    let beta = Real(Scalar(factors.beta.constant) * registers[factors.beta.index]);
    let parent = parents[i];
    return x[i] + (alpha * u[parent] + select(beta * v[parent], Real(0), factors.beta.constant == 0f));
}
