// Folds each row's values, or each value combined with x at its column.
// uses: threads fold segments

const ALONE = 0u;
const MULTIPLY = 1u;
const ADD = 2u;
const ADD_SATURATING = 3u;  // at the identity
// Any other code takes x alone.

struct Parameters {
    folding: u32,
    combining: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> identity: Real;
@group(0) @binding(2) var<storage, read> values: array<Real>;
@group(0) @binding(3) var<storage, read> columns: array<u32>;
@group(0) @binding(4) var<storage, read> x: array<Real>;
@group(0) @binding(5) var<storage, read_write> out: array<Real>;

fn term(k: u32) -> Real {
    switch parameters.combining {
        case ALONE: { return values[k]; }
        case MULTIPLY: { return values[k] * x[columns[k]]; }
        case ADD: { return values[k] + x[columns[k]]; }
        case ADD_SATURATING: { return values[k] + min(x[columns[k]], identity - values[k]); }
        default: { return x[columns[k]]; }
    }
}

fn fold_share(share: Share) -> vec4<Real> {
    folding = parameters.folding;
    var total = vec4(identity);
    for (var k = share.start; k < share.end; k += share.step) {
        let at = min(k + share.spread, vec4(share.end - 1u));
        let terms = vec4(term(at.x), term(at.y), term(at.z), term(at.w));
        total = join(total, select(vec4(identity), terms, at == k + share.spread));
    }
    return total;
}

fn store(row: u32, total: vec4<Real>) {
    let halves = join(total, total.zwxy);
    out[row] = join(halves, halves.yxwz).x;
}
