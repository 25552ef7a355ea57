// Where each of a matrix's values lies among the faces' coefficients.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n: u32,
    n_sides: u32,
    gap: u32,
}

@group(0) @binding(1) var<storage, read> sides: array<u32>;
@group(0) @binding(2) var<storage, read> places: array<u32>;
@group(0) @binding(3) var<storage, read_write> picks: array<u32>;

fn item(k: u32) {
    if k < parameters.n { picks[k] = k; }
    if k < parameters.n_sides {
        picks[places[k]] = parameters.n + (sides[k] >> 1u) + (sides[k] & 1u) * parameters.gap;
    }
}
