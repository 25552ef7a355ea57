// Finds the coarse value of each fine entry of an aggregate, and counts it there.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n_slots: u32,
}

@group(0) @binding(1) var<storage, read> groups: array<u32>;
@group(0) @binding(2) var<storage, read> members: array<u32>;
@group(0) @binding(3) var<storage, read> offsets: array<u32>;
@group(0) @binding(4) var<storage, read> parents: array<u32>;
@group(0) @binding(5) var<storage, read> columns: array<u32>;
@group(0) @binding(6) var<storage, read> coarse_offsets: array<u32>;
@group(0) @binding(7) var<storage, read> coarse_columns: array<u32>;
@group(0) @binding(8) var<storage, read> coarse_places: array<u32>;
@group(0) @binding(9) var<storage, read_write> targets: array<u32>;
@group(0) @binding(10) var<storage, read_write> counts: array<u32>;

// Bisection takes the place of the host's hash table.
fn place_of(row: u32, column: u32) -> u32 {
    var low = coarse_offsets[row];
    var high = coarse_offsets[row + 1u] - 1u;
    while low < high {
        let middle = (low + high) / 2u;
        if coarse_columns[middle] < column { low = middle + 1u; } else { high = middle; }
    }
    return coarse_places[low];
}

fn item(aggregate: u32) {
    counts[aggregate] = groups[aggregate + 1u] - groups[aggregate];
    for (var member = groups[aggregate]; member < groups[aggregate + 1u]; member++) {
        let cell = members[member];
        for (var k = offsets[cell]; k < offsets[cell + 1u]; k++) {
            let other = parents[columns[k]];
            var place = NOWHERE;
            if other != aggregate {
                if other == NOWHERE { place = aggregate; } else { place = place_of(aggregate, other); }
                counts[place] = counts[place] + 1u;
            }
            targets[k] = place;
        }
    }
}
