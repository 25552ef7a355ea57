// Numbers a cell's group. Its leader also lists its mass and its cells on the fine level.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n: u32,
    is_first: u32,
}

@group(0) @binding(1) var<storage, read> numbers: array<u32>;
@group(0) @binding(2) var<storage, read> rooms: array<u32>;
@group(0) @binding(3) var<storage, read> sizes: array<u32>;
@group(0) @binding(4) var<storage, read> leaders: array<u32>;
@group(0) @binding(5) var<storage, read> successors: array<u32>;
@group(0) @binding(6) var<storage, read> masses: array<f32>;
@group(0) @binding(7) var<storage, read> offsets: array<u32>;
@group(0) @binding(8) var<storage, read> members: array<u32>;
@group(0) @binding(9) var<storage, read_write> parents: array<u32>;
@group(0) @binding(10) var<storage, read_write> new_leaders: array<u32>;
@group(0) @binding(11) var<storage, read_write> new_starts: array<u32>;
@group(0) @binding(12) var<storage, read_write> new_masses: array<f32>;
@group(0) @binding(13) var<storage, read_write> new_offsets: array<u32>;
@group(0) @binding(14) var<storage, read_write> new_members: array<u32>;

fn item(leader: u32) {
    let group = numbers[leader];
    var place = sizes[leader];
    if leader == parameters.n {
        new_offsets[group] = place;
        return;
    }
    let own = leaders[leader];
    if own == NOWHERE { parents[leader] = NOWHERE; } else { parents[leader] = numbers[own]; }
    if own != leader { return; }
    new_leaders[group] = leader;
    new_starts[group] = rooms[leader];
    new_offsets[group] = place;
    var mass = 0f;
    for (var cell = leader; cell != NOWHERE; cell = successors[cell]) {
        mass += masses[cell];
        if parameters.is_first != 0u {
            new_members[place] = cell;
            place++;
        } else {
            for (var k = offsets[cell]; k < offsets[cell + 1u]; k++) {
                new_members[place] = members[k];
                place++;
            }
        }
    }
    new_masses[group] = mass;
}
