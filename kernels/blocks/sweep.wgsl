// One stage of a sweep, one row to a thread. A cell's threads meet to multiply with its pivot.
// uses: threads common blocks/rows

struct Parameters {
    start: u32,
    stop: u32,
    columns: u32,
    differences: u32,
    goes_forward: u32,
    ends: u32,  // the stage's cells get their result
    eliminates: u32,
    has_b: u32,  // or else it lies in `work`
    has_base: u32,
    adds: u32,  // `out` is its own base
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> inverses: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Wide>;
@group(0) @binding(3) var<storage, read> base: array<Real>;
@group(0) @binding(4) var<storage, read_write> work: array<Real>;
@group(0) @binding(5) var<storage, read_write> out: array<Out>;

var<workgroup> rests: array<Real, GROUP>;

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[0].x != 0u { return; }
    let i = lane % K;
    let goes_forward = parameters.goes_forward != 0u;
    for (var top = parameters.start + group.x * CELLS; top < parameters.stop; top += groups.x * CELLS) {
        let header = top + lane / K;
        let is_active = lane < K * CELLS && header < parameters.stop;
        var cell = 0u;
        var step = Real(0);
        if is_active {
            cell = cell_at(header);
            var own: Real;
            if goes_forward && parameters.has_b != 0u { own = Real(b[K * cell + i]); } else { own = work[K * cell + i]; }
            var rest = select(Real(0), own, goes_forward);
            step = select(own, Real(0), goes_forward);
            if parameters.eliminates != 0u {
                let blocks = run_at(header, select(LATER, EARLIER, goes_forward));
                for (var block = blocks.x; block < blocks.y; block++) {
                    let column = column_of(block);
                    for (var j = 0u; j < K; j++) { rest -= entry(block, i, j) * work[column + j]; }
                }
            }
            rests[lane] = rest;
        }
        workgroupBarrier();
        if is_active {
            let row = K * cell + i;
            for (var j = 0u; j < K; j++) { step += inverses[K * (K * cell + j) + i] * rests[lane - i + j]; }
            work[row] = step;
            if parameters.ends != 0u {
                var result = step;
                if parameters.has_base != 0u { result += base[row]; }
                if parameters.adds != 0u { result += Real(out[row]); }
                out[row] = Out(result);
            }
        }
        workgroupBarrier();
    }
}
