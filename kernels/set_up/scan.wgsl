// The sum before each length, in two dispatches. In the first each workgroup measures its share
// of the lengths. In the second it starts from the shares before its own. A workgroup's y picks
// one of three arrays.
// uses: threads

const MOST = 0x7fffffffu;  // sums stop here, so that the host sees an overflow
const SHARES = 1024u;  // workgroups for each array, at most
const SCANS = 3u;

struct Parameters {
    count: u32,
    share: u32,  // a multiple of 4 * GROUP
    writes: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
// First each array's total and largest length, and then the same of each share.
@group(0) @binding(1) var<storage, read_write> shares: array<vec2<u32>>;
@group(0) @binding(2) var<storage, read> lengths_0: array<u32>;
@group(0) @binding(3) var<storage, read> lengths_1: array<u32>;
@group(0) @binding(4) var<storage, read> lengths_2: array<u32>;
@group(0) @binding(5) var<storage, read_write> offsets_0: array<u32>;
@group(0) @binding(6) var<storage, read_write> offsets_1: array<u32>;
@group(0) @binding(7) var<storage, read_write> offsets_2: array<u32>;

fn length_at(scan: u32, i: u32) -> vec2<u32> {
    switch scan {
        case 0u: { return vec2(lengths_0[i]); }
        case 1u: { return vec2(lengths_1[i]); }
        default: { return vec2(lengths_2[i]); }
    }
}

fn store_offset(scan: u32, i: u32, offset: u32) {
    switch scan {
        case 0u: { offsets_0[i] = offset; }
        case 1u: { offsets_1[i] = offset; }
        default: { offsets_2[i] = offset; }
    }
}

var<workgroup> lanes: array<vec2<u32>, GROUP>;

// Of a sum and a maximum.
fn join(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(min(a.x + b.x, MOST), max(a.y, b.y));
}

// Leaves in each lane the join of the values up to its own (Hillis and Steele, 1986).
fn scan_lanes(lane: u32, value: vec2<u32>) {
    var total = value;
    for (var reach = 1u; reach <= GROUP; reach *= 2u) {
        workgroupBarrier();
        lanes[lane] = total;
        workgroupBarrier();
        if lane >= reach { total = join(total, lanes[lane - reach]); }
    }
}

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    let start = group.x * parameters.share;
    let end = min(start + parameters.share, parameters.count);
    let own_shares = SCANS + SHARES * group.y;
    var own = vec2(0u);
    if parameters.writes == 0u {
        for (var i = start + lane; i < end; i += GROUP) { own = join(own, length_at(group.y, i)); }
        scan_lanes(lane, own);
        if lane == 0u { shares[own_shares + group.x] = lanes[GROUP - 1u]; }
        return;
    }

    for (var earlier = lane; earlier < group.x; earlier += GROUP) {
        own = join(own, shares[own_shares + earlier]);
    }
    scan_lanes(lane, own);
    var before = lanes[GROUP - 1u];
    for (var top = start; top < end; top += 4u * GROUP) {
        let first = top + 4u * lane;
        var four = array<u32, 4>();  // FXC cannot store to a vector's component by index
        own = vec2(0u);
        for (var k = 0u; k < 4u && first + k < end; k++) {
            four[k] = own.x;
            own = join(own, length_at(group.y, first + k));
        }
        scan_lanes(lane, own);
        let base = before.x + lanes[lane].x - own.x;
        for (var k = 0u; k < 4u && first + k < end; k++) {
            store_offset(group.y, first + k, base + four[k]);
        }
        before = join(before, lanes[GROUP - 1u]);
    }
    if lane == 0u && end == parameters.count {
        store_offset(group.y, end, before.x);
        shares[group.y] = before;
    }
}
