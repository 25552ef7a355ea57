// Each edge's weight exp(-|beta (energy - its node's peak)|), or that over its node's sum.
// uses: threads doubles

const LN2: Real = 0.6931471805599453;

struct Parameters {
    bar: Words,
    size: u32,
    wants_least: u32,
    beta_exponent: i32,
    divides: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> beta_fraction: Real;
@group(0) @binding(2) var<storage, read> source: array<u32>;
@group(0) @binding(3) var<storage, read> energy: array<Words>;
@group(0) @binding(4) var<storage, read> peaks: array<vec4<u32>>;
@group(0) @binding(5) var<storage, read> sums: array<Real>;
@group(0) @binding(6) var<storage, read_write> weights: array<Real>;

// exp(-x) for x >= 0, by Taylor's series and halvings. Drivers have no exp for float64.
fn decay(x: Real) -> Real {
    if x > Real(750) { return Real(0); }
    var halvings = i32(f32(x / LN2) + 0.5f);
    let rest = Real(halvings) * LN2 - x;
    var result = Real(1);
    for (var n = 13; n > 0; n--) { result = Real(1) + result * rest / Real(n); }
    for (; halvings > 0; halvings -= 100) { result *= power_of_two(-min(halvings, 100)); }
    return result;
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    for (var edge = thread.grid.x; edge < parameters.size; edge += thread.groups.x * GROUP) {
        if parameters.divides != 0u {
            // The peak gives 1, if it is kept.
            weights[edge] = weights[edge] / max(sums[source[edge]], Real(1));
        } else if is_less(key_of(parameters.bar), key_of(energy[edge])) {
            weights[edge] = Real(0);
        } else {
            let key = peaks[source[edge]].xy;
            let peak = bits_of(select(key, ~key, parameters.wants_least != 0u));
            weights[edge] = decay(beta_fraction * gap(energy[edge], peak, parameters.beta_exponent));
        }
    }
}
