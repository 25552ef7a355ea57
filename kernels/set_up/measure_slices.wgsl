// A slice's width, the columns that it stores, and its longest row if it is banded.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n: u32,
    height: u32,
}

@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read> columns: array<u32>;
@group(0) @binding(3) var<storage, read_write> widths: array<u32>;
@group(0) @binding(4) var<storage, read_write> sizes: array<u32>;
@group(0) @binding(5) var<storage, read_write> templates: array<u32>;

// Whether every row of the slice lies on the diagonals of the longest.
fn is_banded(top: u32, longest: u32) -> bool {
    let start = offsets[longest];
    let last = offsets[longest + 1u] - 1u;
    let lane = longest - top;
    if columns[start] < lane || columns[last] - lane + parameters.height > parameters.n {
        return false;
    }
    for (var row = top; row < top + parameters.height; row++) {
        var diagonal = start;
        for (var k = offsets[row]; k < offsets[row + 1u]; k++) {
            let wanted = columns[k] + longest;
            while diagonal < last && columns[diagonal] + row < wanted { diagonal++; }
            if columns[diagonal] + row != wanted { return false; }
        }
    }
    return true;
}

fn item(index: u32) {
    let top = index * parameters.height;
    var longest = top;
    var width = 0u;
    for (var row = top; row < min(top + parameters.height, parameters.n); row++) {
        let length = offsets[row + 1u] - offsets[row];
        if length > width {
            longest = row;
            width = length;
        }
    }
    let banded = width > 0u && top + parameters.height <= parameters.n && is_banded(top, longest);
    widths[index] = width;
    sizes[index] = select(width * parameters.height, width, banded);
    templates[index] = select(NOWHERE, longest, banded);
}
