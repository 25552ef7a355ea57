// Each segment writes its lane of a slice.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    size: u32,
    height: u32,
    zero: u32,
}

@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read> indices: array<u32>;
@group(0) @binding(3) var<storage, read> starts: array<u32>;
@group(0) @binding(4) var<storage, read_write> sliced: array<u32>;

fn item(i: u32) {
    let height = parameters.height;
    var k = offsets[min(i, parameters.size)];
    let end = offsets[min(i + 1u, parameters.size)];
    let stop = starts[i / height + 1u];
    for (var place = starts[i / height] + i % height; place < stop; place += height) {
        var term = parameters.zero;
        if k < end { term = indices[k]; }
        sliced[place] = term;
        k++;
    }
}
