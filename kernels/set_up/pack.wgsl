// Sorts a row, by counting the columns below each.
// uses: threads set_up/items

struct Parameters {
    count: u32,
}

@group(0) @binding(1) var<storage, read> starts: array<u32>;
@group(0) @binding(2) var<storage, read> columns: array<u32>;
@group(0) @binding(3) var<storage, read> strengths: array<f32>;
@group(0) @binding(4) var<storage, read> offsets: array<u32>;
@group(0) @binding(5) var<storage, read_write> new_columns: array<u32>;
@group(0) @binding(6) var<storage, read_write> new_strengths: array<f32>;

fn item(row: u32) {
    let start = starts[row];
    let end = start + offsets[row + 1u] - offsets[row];
    for (var k = start; k < end; k++) {
        let column = columns[k];
        var place = offsets[row];
        for (var other = start; other < end; other++) { place += u32(columns[other] < column); }
        new_columns[place] = column;
        new_strengths[place] = strengths[k];
    }
}
