// out = Ax, b - Ax or x + weight (b - Ax), with the blocks' columns dealt out among a cell's parts.
// Neighbouring threads so read neighbouring values.
// uses: threads common blocks/rows

struct Parameters {
    start: u32,
    stop: u32,
    columns: u32,
    differences: u32,
    subtracts: u32,
    relaxes: u32,
    parts: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Wide>;
@group(0) @binding(3) var<storage, read> weight: array<Real>;
@group(0) @binding(4) var<storage, read_write> out: array<Out>;

var<workgroup> shares: array<Real, GROUP>;

// One part's share of row i of a cell.
fn share_of(header: u32, part: u32, i: u32) -> Real {
    let cell = cell_at(header);
    var share = Real(0);
    for (var j = part; j < K; j += parameters.parts) { share += entry(cell, i, j) * x[K * cell + j]; }
    for (var run = EARLIER; run <= OUTER; run++) {
        let span = K * run_at(header, run);
        for (var column = span.x + part; column < span.y; column += parameters.parts) {
            var operand = x[column_of(column / K) + column % K];
            if parameters.differences != 0u { operand -= x[K * cell + column % K]; }
            share += values[K * column + i] * operand;
        }
    }
    return share;
}

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[0].x != 0u { return; }
    let threads = K * parameters.parts;  // for each cell
    let cells = GROUP / threads;
    for (var top = parameters.start + group.x * cells; top < parameters.stop; top += groups.x * cells) {
        let header = top + lane / threads;
        let is_active = lane < threads * cells && header < parameters.stop;
        var product = Real(0);
        if is_active { product = share_of(header, lane % threads / K, lane % K); }
        shares[lane] = product;
        workgroupBarrier();
        if is_active && lane % threads < K {
            for (var part = 1u; part < parameters.parts; part++) { product += shares[lane + K * part]; }
            let row = K * cell_at(header) + lane % K;
            var result = Wide(product);
            if parameters.subtracts != 0u { result = b[row] - result; }
            if parameters.relaxes != 0u { result = Wide(x[row]) + Wide(weight[row]) * result; }
            out[row] = Out(result);
        }
        workgroupBarrier();
    }
}
