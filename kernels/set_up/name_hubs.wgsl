// A cell that is still free joins the first neighbour that is a hub to it, and is not free.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n: u32,
    ratio: u32,
    tied: f32,
}

@group(0) @binding(1) var<storage, read> starts: array<u32>;
@group(0) @binding(2) var<storage, read> lengths: array<u32>;
@group(0) @binding(3) var<storage, read> columns: array<u32>;
@group(0) @binding(4) var<storage, read> strengths: array<f32>;
@group(0) @binding(5) var<storage, read> lightness: array<f32>;
@group(0) @binding(6) var<storage, read_write> leaders: array<u32>;
@group(0) @binding(7) var<storage, read_write> hubs: array<u32>;

fn item(cell: u32) {
    let own = lightness[cell];
    let length = lengths[cell];
    for (var k = starts[cell]; own > 0f && k < starts[cell] + length; k++) {
        let hub = columns[k];
        let is_tied = strengths[k] * own >= parameters.tied;
        if is_tied && lengths[hub] >= parameters.ratio * length && lightness[hub] < 0f {
            hubs[cell] = hub;
            hubs[hub] = hub;
            leaders[cell] = leaders[hub];
            return;
        }
    }
}
