// Points the padding, and cells without a parent, at a zero.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    size: u32,
    zero: u32,
}

@group(0) @binding(1) var<storage, read> parents: array<u32>;
@group(0) @binding(2) var<storage, read_write> indices: array<u32>;

fn item(cell: u32) {
    var parent = parameters.zero;
    if cell < parameters.size { parent = min(parents[cell], parent); }
    indices[cell] = parent;
}
