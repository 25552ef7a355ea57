// A leader chains the leaves of its group's hubs to it, and counts entries and members.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n: u32,
    is_first: u32,
}

@group(0) @binding(1) var<storage, read> starts: array<u32>;
@group(0) @binding(2) var<storage, read> lengths: array<u32>;
@group(0) @binding(3) var<storage, read> columns: array<u32>;
@group(0) @binding(4) var<storage, read> offsets: array<u32>;
@group(0) @binding(5) var<storage, read> leaders: array<u32>;
@group(0) @binding(6) var<storage, read> hubs: array<u32>;
@group(0) @binding(7) var<storage, read_write> successors: array<u32>;
@group(0) @binding(8) var<storage, read_write> counts: array<u32>;
@group(0) @binding(9) var<storage, read_write> rooms: array<u32>;
@group(0) @binding(10) var<storage, read_write> sizes: array<u32>;

fn item(leader: u32) {
    let leads = leaders[leader] == leader;
    var room = 0u;
    var size = 0u;
    for (var cell = select(NOWHERE, leader, leads); cell != NOWHERE; cell = successors[cell]) {
        room += lengths[cell];
        if parameters.is_first != 0u { size++; } else { size += offsets[cell + 1u] - offsets[cell]; }
        if hubs[cell] == cell {
            for (var k = starts[cell]; k < starts[cell] + lengths[cell]; k++) {
                let leaf = columns[k];
                if hubs[leaf] == cell {
                    successors[leaf] = successors[cell];
                    successors[cell] = leaf;
                }
            }
        }
    }
    counts[leader] = u32(leads);
    rooms[leader] = room;
    sizes[leader] = size;
}
