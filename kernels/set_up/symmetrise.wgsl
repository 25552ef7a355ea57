// A row of a matrix's symmetric part, with the sign of a positive definite one.
// uses: threads set_up/items

// Times its links: the excess of a row that only fixes its value, and so has no aggregate.
const HELD = 8f;

struct Parameters {
    count: u32,
    upper: u32,
    gap: u32,
    holds_sums: u32,
}

@group(0) @binding(1) var<storage, read> faces: array<Real>;
@group(0) @binding(2) var<storage, read> offsets: array<u32>;
@group(0) @binding(3) var<storage, read> sides: array<u32>;
@group(0) @binding(4) var<storage, read_write> lengths: array<u32>;
@group(0) @binding(5) var<storage, read_write> strengths: array<f32>;
@group(0) @binding(6) var<storage, read_write> excess: array<f32>;

// The coefficient of a face in one of its two rows.
fn coefficient(side: u32) -> Real {
    return faces[parameters.upper + (side >> 1u) + (side & 1u) * parameters.gap];
}

fn item(row: u32) {
    let start = offsets[row];
    let end = offsets[row + 1u];
    let holds_sums = parameters.holds_sums != 0u;
    var diagonal = faces[row];
    for (var k = start; holds_sums && k < end; k++) { diagonal -= coefficient(sides[k]); }
    let half = select(Real(0.5), Real(-0.5), diagonal > Real(0));
    // From a row sum only the skew part is taken, so nothing large cancels in float32.
    var rest = Real(-2) * half * faces[row];
    var reach = 0f;
    var is_fixed = true;
    for (var k = start; k < end; k++) {
        let own = coefficient(sides[k]);
        let other = coefficient(sides[k] ^ 1u);
        let strength = f32(half * (own + other));
        strengths[k] = strength;
        reach += abs(strength);
        is_fixed = is_fixed && own == Real(0);
        rest -= half * (other + select(own, -own, holds_sums));
    }
    lengths[row] = end - start;
    excess[row] = max(f32(rest), select(0f, HELD * reach, is_fixed));
}
