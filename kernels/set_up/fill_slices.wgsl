// Each row writes its lane of a slice. The first also writes what the lanes share.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n: u32,
    height: u32,
}

@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read> columns: array<u32>;
@group(0) @binding(3) var<storage, read> steps: array<u32>;
@group(0) @binding(4) var<storage, read> column_starts: array<u32>;
@group(0) @binding(5) var<storage, read> templates: array<u32>;
@group(0) @binding(6) var<storage, read_write> words: array<u32>;
@group(0) @binding(7) var<storage, read_write> places: array<u32>;

fn item(row: u32) {
    let height = parameters.height;
    let n_slices = parameters.count / height;
    let index = row / height;
    let lane = row % height;
    let longest = templates[index];
    let banded = longest != NOWHERE;
    let width = steps[index + 1u] - steps[index];
    let value = height * (n_slices + steps[index]);
    let column = 4u * n_slices + column_starts[index];
    if lane == 0u {
        words[4u * index] = row;
        words[4u * index + 1u] = value;
        words[4u * index + 2u] = column;
        words[4u * index + 3u] = 2u * width + u32(banded);
    }
    var k = offsets[min(row, parameters.n)];
    let end = offsets[min(row + 1u, parameters.n)];
    for (var step = 0u; step < width; step++) {
        var other = row;  // padding reads its own row
        if k < end { other = columns[k]; }
        var is_here = k < end;
        if banded {
            let diagonal = columns[offsets[longest] + step] + row - longest;
            if lane == 0u { words[column + step] = diagonal; }
            is_here = is_here && diagonal == other;
        } else {
            words[column + step * height + lane] = other;
        }
        if is_here {
            places[k] = value + step * height + lane;
            k++;
        }
    }
}
