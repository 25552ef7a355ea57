// One workgroup adds up waiting partial sums, then one thread runs scalar instructions.
// That thread would wait long for each load, so the others fetch all operands ahead of it.
// uses: threads

const ADD = 0u;
const SUBTRACT = 1u;
const MULTIPLY = 2u;
const DIVIDE = 3u;
const ROOT = 4u;
const PUT = 5u;

const BATCH = 64u;  // instructions at a time
const FORWARDED = 0x10000u;  // marks an operand that is the result of that instruction of the batch

// First the counts of totals, of instructions, and of the threads for each total. Then the totals,
// as (first partial, count, register), and the instructions, as (code, target, a, b).
@group(0) @binding(0) var<storage, read> script: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read> partials: array<vec4<Scalar>>;
@group(0) @binding(2) var<storage, read_write> registers: array<Scalar>;
@group(0) @binding(3) var<storage, read_write> halt: array<u32>;

var<workgroup> lanes: array<vec4<Scalar>, GROUP>;  // then (a, b, result) of each instruction
var<workgroup> batch: array<vec4<u32>, BATCH>;

fn add_up(lane: u32, count: u32, threads: u32, stores: bool) {
    let own = lane % threads;
    var total = vec4(0u);
    if lane / threads < count { total = script[1u + lane / threads]; }
    var sums = vec4(Scalar(0));
    for (var k = own; k < total.y; k += 4u * threads) {
        let wanted = k + threads * vec4(0u, 1u, 2u, 3u);
        let at = total.x + min(wanted, vec4(total.y - 1u));
        let zero = vec4(Scalar(0));
        let near = partials[at.x] + select(zero, partials[at.y], wanted.y < total.y);
        let far = select(zero, partials[at.z], wanted.z < total.y)
            + select(zero, partials[at.w], wanted.w < total.y);
        sums += near + far;
    }
    for (var width = threads / 2u; width > 0u; width /= 2u) {
        lanes[lane] = sums;
        workgroupBarrier();
        if own < width { sums += lanes[lane + width]; }
        workgroupBarrier();
    }
    if own == 0u && lane / threads < count && stores {
        registers[total.z] = sums.x;
        registers[total.z + 1u] = sums.y;
        registers[total.z + 2u] = sums.z;
        registers[total.z + 3u] = sums.w;
    }
}

// Returns whether the run goes on.
fn run_batch(count: u32) -> bool {
    for (var index = 0u; index < count; index++) {
        let instruction = batch[index];
        let to = instruction.y;
        var a = lanes[index].x;
        var b = lanes[index].y;
        if instruction.z >= FORWARDED { a = lanes[instruction.z - FORWARDED].z; }
        if instruction.w >= FORWARDED { b = lanes[instruction.w - FORWARDED].z; }
        var result: Scalar;
        switch instruction.x {
            case ADD: { result = a + b; }
            case SUBTRACT: { result = a - b; }
            case MULTIPLY: { result = a * b; }
            case DIVIDE: { result = select(a / b, Scalar(0), b == Scalar(0)); }
            case ROOT: { result = sqrt(a); }
            case PUT: { registers[to + u32(f32(a))] = b; }
            default: {
                if a <= b {
                    registers[to] = Scalar(1);
                    halt[0] = 1u;
                    return false;
                }
            }
        }
        if instruction.x < PUT {
            lanes[index].z = result;
            registers[to] = result;
        }
    }
    return true;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    own_column = group.x;
    var running = halt[0] == 0u;
    let counts = script[0];
    add_up(lane, counts.x, counts.z, running);
    for (var done = 0u; done < counts.y; done += BATCH) {
        let count = min(counts.y - done, BATCH);
        var instruction = vec4(0u);
        if lane < count { instruction = script[1u + counts.x + done + lane]; }
        storageBarrier();
        workgroupBarrier();
        if lane < count {
            let operands = instruction.zw % FORWARDED;
            batch[lane] = instruction;
            lanes[lane] = vec4(registers[operands.x], registers[operands.y], Scalar(0), Scalar(0));
        }
        workgroupBarrier();
        if lane == 0u && running { running = run_batch(count); }
    }
}
