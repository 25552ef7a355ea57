// A cell's parent after one more pairing.
// uses: threads set_up/items

struct Parameters {
    count: u32,
}

@group(0) @binding(1) var<storage, read> earlier: array<u32>;
@group(0) @binding(2) var<storage, read> later: array<u32>;
@group(0) @binding(3) var<storage, read_write> parents: array<u32>;

fn item(cell: u32) {
    var parent = earlier[cell];
    if parent != NOWHERE { parent = later[parent]; }
    parents[cell] = parent;
}
