// Gauss-Jordan elimination, a panel of rows at a time. With the panel's own block D, its rows R
// and its columns C, one step makes R into D⁻¹R, and takes C D⁻¹R from the rest.
// The diagonal of a row that has not been eliminated is implied by its sum, which is column n.

const PANEL = 32u;

struct Parameters {
    n: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read_write> inverse: array<Wide>;  // by columns
@group(0) @binding(2) var<storage, read_write> work: array<Wide>;

// Places in `work`. The first row of the next panel and of this one, so that all steps are alike.
const NEXT = 0u;
const TOP = 1u;

fn place_of_sum(i: u32) -> u32 {
    return 2u + i;
}

// In D⁻¹R, where D⁻¹ takes D's own place.
fn place_in_rows(r: u32, j: u32) -> u32 {
    return place_of_sum(parameters.n + 1u) + j * PANEL + r;
}

fn place_in_columns(i: u32, c: u32) -> u32 {
    return place_in_rows(0u, parameters.n + 1u) + c * parameters.n + i;
}

// Zero beyond the matrix.
fn entry(i: u32, j: u32) -> Wide {
    let n = parameters.n;
    return select(Wide(0), inverse[min(j, n - 1u) * n + min(i, n - 1u)], max(i, j) < n);
}

fn row_sum(i: u32) -> Wide {
    return select(Wide(0), work[place_of_sum(min(i, parameters.n))], i < parameters.n);
}

fn is_in_panel(i: u32, top: u32) -> bool {
    return i >= top && i < min(top + PANEL, parameters.n);
}
