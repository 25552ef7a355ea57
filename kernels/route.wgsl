// Gives each item its lane. Each workgroup leaves its lanes' counts and its lanes' energies.
// uses: threads fold doubles

struct Parameters {
    size: u32,
}

struct Verdict {
    largest: Words,
    lane_and_reason: u32,  // lane + 4 reason
    high_edges: u32,
}

@group(0) @binding(0) var<storage, read> thresholds: array<Words, 3>;
@group(0) @binding(1) var<storage, read> nodes: array<u32>;
@group(0) @binding(2) var<storage, read> energy: array<Words>;
@group(0) @binding(3) var<storage, read> rounded_energy: array<Real>;
@group(0) @binding(4) var<storage, read> peaks: array<vec4<u32>>;
@group(0) @binding(5) var<storage, read_write> verdicts: array<Verdict>;
@group(0) @binding(6) var<storage, read_write> confidence: array<Real>;
@group(0) @binding(7) var<storage, read_write> partials: array<vec4<Real>>;
@group(0) @binding(8) var<uniform> parameters: Parameters;

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    var counts = vec4(Real(0));
    var totals = vec4(Real(0));
    for (var item = thread.grid.x; item < parameters.size; item += thread.groups.x * GROUP) {
        let node = nodes[item];
        var lane = 0u;
        var nearest = Real(1);
        for (var k = 0; k < 3; k++) {
            lane += u32(!is_less(key_of(energy[node]), key_of(thresholds[k])));
            nearest = min(nearest, gap(energy[node], thresholds[k], 0));
        }
        let peak = peaks[node];
        let largest = select(bits_of(peak.xy), Words(), all(peak.xy == Words()));
        let is_over = is_less(key_of(thresholds[2]), key_of(largest));
        let reason = select(select(0u, 2u, is_over), 1u, peak.z > 2u);
        verdicts[item] = Verdict(largest, lane + 4u * reason, peak.z);
        confidence[item] = min(Real(10) * nearest, Real(1));

        let own = vec4(lane) == vec4(0u, 1u, 2u, 3u);
        counts += select(vec4(Real(0)), vec4(Real(1)), own);
        totals += select(vec4(Real(0)), vec4(rounded_energy[node]), own);
    }
    counts = group_fold(thread.lane, counts);
    workgroupBarrier();
    totals = group_fold(thread.lane, totals);
    if thread.lane == 0u {
        partials[2u * thread.group.x] = counts;
        partials[2u * thread.group.x + 1u] = totals;
    }
}
