// Where a segment's parts start.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    longest: u32,
}

@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read> firsts: array<u32>;
@group(0) @binding(3) var<storage, read_write> cuts: array<u32>;
@group(0) @binding(4) var<storage, read_write> numbers: array<u32>;

fn item(i: u32) {
    for (var part = firsts[i]; part < firsts[i + 1u]; part++) {
        cuts[part] = offsets[i] + parameters.longest * (part - firsts[i]);
        numbers[part] = part;
    }
}
