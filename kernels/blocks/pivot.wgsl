// The inverse pivots of one stage, one cell to a thread. Its blocks lie by columns.
// uses: threads common blocks/rows

const MAX_GROWTH = 1e5;  // as in program/operations.py
const AREA = K * K;

struct Parameters {
    start: u32,
    stop: u32,
    columns: u32,
    differences: u32,
    eliminates: u32,
    damps: u32,
    mirrors: u32,
    inflation: f32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read_write> out: array<Real>;

var<private> a: array<Real, AREA>;
var<private> inverse: array<Real, AREA>;

// As in runtime/small.py. It uses `a` up, and returns whether no pivot was zero.
fn invert() -> bool {
    var rows: array<Real, K>;
    var scales: array<Real, K>;
    for (var e = 0u; e < AREA; e++) {
        rows[e % K] = max(select(rows[e % K], Real(1e-37), e < K), abs(a[e]));
        inverse[e] = select(Real(0), Real(1), e % (K + 1u) == 0u);
    }
    for (var e = 0u; e < AREA; e++) {
        scales[e / K] = select(scales[e / K], Real(0), e % K == 0u) + abs(a[e]) / rows[e % K];
    }
    var is_regular = true;
    for (var r = 0u; r < K; r++) {
        var best = r;
        var most = Real(0);
        for (var c = r; c < K; c++) {
            if abs(a[K * c + r]) > most * scales[c] {
                best = c;
                most = abs(a[K * c + r]) / scales[c];
            }
        }
        let pivot = a[K * best + r];
        is_regular = is_regular && pivot != Real(0);
        let factor = select(Real(1) / pivot, Real(0), pivot == Real(0));
        scales[best] = scales[r];
        for (var i = 0u; i < K; i++) {
            let chosen = factor * vec2(a[K * best + i], inverse[K * best + i]);
            a[K * best + i] = a[K * r + i];
            inverse[K * best + i] = inverse[K * r + i];
            a[K * r + i] = chosen.x;
            inverse[K * r + i] = chosen.y;
        }
        for (var c = 0u; c < K; c++) {
            let share = select(a[K * c + r], Real(0), c == r);
            for (var i = 0u; i < K; i++) {
                a[K * c + i] -= share * a[K * r + i];
                inverse[K * c + i] -= share * inverse[K * r + i];
            }
        }
    }
    return is_regular;
}

// a -= A P⁻¹ A', a column at a time.
fn eliminate(block: u32) {
    let other = K * column_of(block);
    let mirror = pattern[parameters.mirrors + block];
    for (var c = 0u; c < K; c++) {
        for (var j = 0u; j < K; j++) {
            var solved = Real(0);
            for (var m = 0u; m < K; m++) { solved += out[other + K * m + j] * entry(mirror, m, c); }
            for (var i = 0u; i < K; i++) { a[K * c + i] -= entry(block, i, j) * solved; }
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted[0].x != 0u { return; }
    let eliminates = parameters.eliminates != 0u;
    for (var header = parameters.start + thread.grid.x; header < parameters.stop; header += thread.groups.x * GROUP) {
        let own = AREA * cell_at(header);
        var diagonal: array<Real, AREA>;
        for (var e = 0u; e < AREA; e++) { diagonal[e] = Real(parameters.inflation) * values[own + e]; }
        for (var run = select(OUTER, EARLIER, parameters.differences != 0u); run <= OUTER; run++) {
            let share = Real(parameters.inflation * f32(parameters.differences) + select(0f, 0.5f, parameters.damps != 0u && run == OUTER));
            let blocks = run_at(header, run);
            for (var block = blocks.x; block < blocks.y; block++) {
                for (var e = 0u; e < AREA; e++) { diagonal[e] -= share * values[AREA * block + e]; }
            }
        }
        var is_good = false;
        if eliminates {
            let blocks = run_at(header, EARLIER);
            for (var block = blocks.x; block < blocks.y; block++) {
                if parameters.damps != 0u && K * column_of(block) > own {
                    for (var e = 0u; e < AREA; e++) { diagonal[e] -= Real(0.5) * values[AREA * block + e]; }
                }
            }
            a = diagonal;
            for (var block = blocks.x; block < blocks.y; block++) { eliminate(block); }
            is_good = invert();
            var growth = Real(0);
            for (var e = 0u; e < AREA; e++) { growth += inverse[e] * diagonal[K * (e % K) + e / K]; }
            is_good = is_good && growth > Real(0) && growth < Real(f32(K) * MAX_GROWTH);
        }
        if !is_good {
            a = diagonal;
            invert();
        }
        for (var e = 0u; e < AREA; e++) { out[own + e] = inverse[e]; }
    }
}
