// A product with x as it is.
// uses: threads common slices fold product

@group(0) @binding(1) var<storage, read> x: array<Real>;

fn operand(i: u32) -> Real {
    return x[i];
}
