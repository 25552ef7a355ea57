// Starts a pairing with each cell by itself. The first pass finds the masses.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    is_first: u32,
    dominance: f32,
    closed: f32,
}

@group(0) @binding(1) var<storage, read> starts: array<u32>;
@group(0) @binding(2) var<storage, read> lengths: array<u32>;
@group(0) @binding(3) var<storage, read> strengths: array<f32>;
@group(0) @binding(4) var<storage, read> excess: array<f32>;
@group(0) @binding(5) var<storage, read_write> masses: array<f32>;
@group(0) @binding(6) var<storage, read_write> lightness: array<f32>;
@group(0) @binding(7) var<storage, read_write> leaders: array<u32>;
@group(0) @binding(8) var<storage, read_write> successors: array<u32>;
@group(0) @binding(9) var<storage, read_write> hubs: array<u32>;

fn item(cell: u32) {
    let is_first = parameters.is_first != 0u;
    var diagonal = excess[cell];
    var reach = 0f;
    if is_first || parameters.closed > 0f {
        for (var k = starts[cell]; k < starts[cell] + lengths[cell]; k++) {
            diagonal += strengths[k];
            reach += abs(strengths[k]);
        }
    }
    if is_first { masses[cell] = max(diagonal, reach); }
    let is_left = is_first && diagonal >= parameters.dominance * reach;
    let unit = select(1f, -1f, max(diagonal, reach) < parameters.closed * masses[cell]);
    lightness[cell] = select(unit / masses[cell], 0f, is_left);
    leaders[cell] = select(cell, NOWHERE, is_left);
    successors[cell] = NOWHERE;
    hubs[cell] = NOWHERE;
}
