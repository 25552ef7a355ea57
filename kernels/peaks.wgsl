// For each node, the key of its edges' extreme energy or 0, and how many edges exceed a bar.
// uses: threads fold segments doubles

struct Parameters {
    bar: Words,
    drops: u32,  // edges that exceed the bar do not count as the extreme
    wants_least: u32,  // then the key is inverted
    has_edges: u32,  // the rows list their edges, which otherwise are in order
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> edges: array<u32>;
@group(0) @binding(2) var<storage, read> energy: array<Words>;
@group(0) @binding(3) var<storage, read_write> peaks: array<vec4<u32>>;

fn term(k: u32, end: u32) -> vec4<u32> {
    if k >= end { return vec4(0u); }
    var edge = k;
    if parameters.has_edges != 0u { edge = edges[k]; }
    let key = key_of(energy[edge]);
    let exceeds = is_less(key_of(parameters.bar), key);
    let ranked = select(key, ~key, parameters.wants_least != 0u);
    return vec4(select(ranked, Words(), exceeds && parameters.drops != 0u), u32(exceeds), 0u);
}

fn fold_share(share: Share) -> vec4<u32> {
    folding = PEAK;
    var total = vec4(0u);
    for (var k = share.start; k < share.end; k += share.step) {
        let at = k + share.spread;
        total = join(total, join(term(at.x, share.end), term(at.y, share.end)));
        total = join(total, join(term(at.z, share.end), term(at.w, share.end)));
    }
    return total;
}

fn store(row: u32, total: vec4<u32>) {
    peaks[row] = total;
}
