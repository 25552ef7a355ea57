// Sets every element.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    value: u32,
}

@group(0) @binding(1) var<storage, read_write> out: array<u32>;

fn item(i: u32) {
    out[i] = parameters.value;
}
