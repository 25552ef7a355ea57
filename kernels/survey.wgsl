// The pass over the rows of ldusolve/matrix/survey.py, which explains its flags and its summary.
// Here `values` are the faces' coefficients. The host has seen that none is above 1e30.
// uses: threads slices fold

const BALANCED = 1u;
const COLUMN_UNBALANCED = 2u;
const HUGE_DIAGONAL = 4u;
const UNUSABLE = 8u;
const ZERO_DIAGONAL = 16u;
const CUT = 32u;
const POSITIVE = 64u;
const NEGATIVE = 128u;
const NOT_DOMINANT = 256u;
const UNBALANCED = 512u;

const EPSILON = 0x1p-52;
const STIFF = 1e4;
const PENALTY_RATIO = 1e4;
const WEAK_DOMINANCE = 0.97;
const NONE = 1e37;  // the least of no sizes

struct Parameters {
    n: u32,
    gap: u32,      // from a face's upper coefficient to its lower one
    padding: u32,  // the pick of an entry that is none
    epsilon: f32,  // of the type in which the matrix was given
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> picks: array<u32>;
@group(0) @binding(2) var<storage, read_write> row_sums: array<Real>;
@group(0) @binding(3) var<storage, read_write> flags: array<f32>;
@group(0) @binding(4) var<storage, read_write> blocks: array<Real>;

var<workgroup> weak_rows: atomic<u32>;
var<workgroup> any_flags: atomic<u32>;

var<private> lows = vec3(Real(NONE));  // of ordinary diagonals, of huge ones, and of faces
var<private> highs = vec4(Real(0));    // of ordinary diagonals, of huge ones, contrast and reach

// A face's entry in this row, and in the other.
fn sides(pick: u32) -> vec2<Real> {
    let mirror = select(pick - parameters.gap, pick + parameters.gap, pick < parameters.n + parameters.gap);
    return vec2(values[pick], values[select(mirror, pick, pick == parameters.padding)]);
}

// For a row with a faint face, or one that is nearly all of it: its contrast, and its flags.
fn row_contrast(row: Row, diagonal: Real, row_sum: Real, flag: ptr<function, u32>) -> Real {
    var one_sided = Real(0);
    var mutual = Real(0);
    for (var k = 0u; k < row.width; k++) {
        let pick = picks[row.value + HEIGHT * k];
        let face = sides(pick);
        let other = values[pattern[row.column + row.stride * k] + row.shift];
        if pick != parameters.padding && face.x == Real(0) {
            *flag |= select(NOT_DOMINANT * u32(row_sum == Real(0)), CUT, face.y == Real(0));
        } else if face.x != Real(0) && other != Real(0) && diagonal != Real(0) {
            let shares = abs(face / vec2(diagonal, other));
            one_sided = max(one_sided, min(shares.y, Real(1)) / shares.x);
            mutual = max(mutual, shares.x * shares.y);
        }
    }
    let of_pair = Real(1) / max(abs(Real(1) - mutual), Real(EPSILON));
    return max(one_sided * min(Real(16) * mutual, Real(1)), of_pair);
}

// Returns its flags, and whether it is weak.
fn survey(row: Row) -> vec2<u32> {
    let diagonal = values[row.index];
    var sums = vec2(diagonal);  // of the row and of the column
    var reach = Real(0);
    var faintest = Real(NONE);
    var strongest = Real(0);
    var length = Real(0);
    for (var k = 0u; k < row.width; k++) {
        let pick = picks[row.value + HEIGHT * k];
        let face = sides(pick);
        sums += face;
        reach += abs(face.x);
        strongest = max(strongest, abs(face.x));
        if pick != parameters.padding {
            faintest = min(faintest, abs(face.x));
            length += Real(1);
        }
    }

    var size = abs(diagonal);
    var flag = select(NEGATIVE, POSITIVE, diagonal > Real(0));
    let theirs = Real(parameters.epsilon) * (Real(1) + sqrt(length)) / Real(2);
    let noise = (theirs + Real(EPSILON) * (Real(2) + length / Real(4))) * (size + reach);
    let is_balanced = abs(sums.x) <= noise;
    let row_sum = select(sums.x, Real(0), is_balanced);
    flag |= select(UNBALANCED, BALANCED | (COLUMN_UNBALANCED * u32(abs(sums.y) > noise)), is_balanced);
    if reach + noise >= size && !(is_balanced && reach <= size + noise) {
        flag |= NOT_DOMINANT | (ZERO_DIAGONAL * u32(size == Real(0)));
        if size == Real(0) { size = reach; }
        if size != Real(0) { highs.w = max(highs.w, reach / size); }
    }
    if size + reach == Real(0) { flag |= UNUSABLE; }
    let one_entry_dominates = diagonal != Real(0) && Real(0.999) * abs(diagonal) < strongest;
    if Real(STIFF) * faintest <= abs(diagonal) || one_entry_dominates {
        let contrast = row_contrast(row, diagonal, row_sum, &flag);
        let is_floating_pair = is_balanced && strongest == reach;
        if contrast > Real(STIFF) && size <= Real(PENALTY_RATIO) * reach && !is_floating_pair {
            highs.z = max(highs.z, contrast);
            lows.z = min(lows.z, size / contrast);
        }
    }
    if size > Real(PENALTY_RATIO) * reach {
        flag |= HUGE_DIAGONAL;
        lows.y = min(lows.y, size);
        highs.y = max(highs.y, size);
    } else {
        lows.x = min(lows.x, size);
        highs.x = max(highs.x, size);
    }
    row_sums[row.index] = row_sum;
    flags[row.index] = f32(flag & 255u);
    return vec2(flag, u32(reach > Real(WEAK_DOMINANCE) * size));
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if thread.lane == 0u {  // wgpu leaves them as it finds them
        atomicStore(&any_flags, 0u);
        atomicStore(&weak_rows, 0u);
    }
    workgroupBarrier();
    var seen = vec2(0u);
    for (var i = thread.grid.x; i < parameters.n; i += thread.groups.x * GROUP) {
        let found = survey(row_at(i));
        seen = vec2(seen.x | found.x, seen.y + found.y);
    }
    atomicOr(&any_flags, seen.x);
    atomicAdd(&weak_rows, seen.y);
    folding = MAX;
    let least = -group_fold(thread.lane, vec4(-lows, Real(0)));
    workgroupBarrier();
    let most = group_fold(thread.lane, highs);
    if thread.lane == 0u {
        let counts = vec2<Real>(vec2<f32>(vec2(atomicLoad(&weak_rows), atomicLoad(&any_flags))));
        var summary = array(least.x, least.y, least.z, most.x, most.y, most.z, most.w, counts.x, counts.y);
        for (var k = 0u; k < 9u; k++) { blocks[9u * thread.group.x + k] = summary[k]; }
    }
}
