// Fills an aggregate's segments from their ends, as their counts run down.
// uses: threads set_up/items

struct Parameters {
    count: u32,
}

@group(0) @binding(1) var<storage, read> groups: array<u32>;
@group(0) @binding(2) var<storage, read> members: array<u32>;
@group(0) @binding(3) var<storage, read> offsets: array<u32>;
@group(0) @binding(4) var<storage, read> targets: array<u32>;
@group(0) @binding(5) var<storage, read> starts: array<u32>;
@group(0) @binding(6) var<storage, read> places: array<u32>;
@group(0) @binding(7) var<storage, read_write> counts: array<u32>;
@group(0) @binding(8) var<storage, read_write> indices: array<u32>;

const NEGATED = 0x80000000u;

fn put(segment: u32, term: u32) {
    let left = counts[segment] - 1u;
    counts[segment] = left;
    indices[starts[segment] + left] = term;
}

fn item(aggregate: u32) {
    for (var member = groups[aggregate]; member < groups[aggregate + 1u]; member++) {
        let cell = members[member];
        put(aggregate, cell);
        for (var k = offsets[cell]; k < offsets[cell + 1u]; k++) {
            let segment = targets[k];
            if segment != NOWHERE { put(segment, places[k] + NEGATED * u32(segment == aggregate)); }
        }
    }
}
