// The short parts that a segment falls into.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    longest: u32,
}

@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read_write> counts: array<u32>;

fn item(i: u32) {
    counts[i] = (offsets[i + 1u] - offsets[i] + parameters.longest - 1u) / parameters.longest;
}
