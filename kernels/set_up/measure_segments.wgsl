// The size of a slice of segments, padded to its longest.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    size: u32,
    height: u32,
}

@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read_write> sizes: array<u32>;

fn item(index: u32) {
    let top = index * parameters.height;
    var width = 0u;
    for (var i = top; i < min(top + parameters.height, parameters.size); i++) {
        width = max(width, offsets[i + 1u] - offsets[i]);
    }
    sizes[index] = width * parameters.height;
}
