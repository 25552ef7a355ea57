// Float64 values as pairs of words, low word first. Comparing and subtracting them this way is
// exact on a device without float64 too, so a threshold means the same everywhere.

alias Words = vec2<u32>;

const SIGN = 0x80000000u;

// A 64-bit integer that orders as the value does. No value has the key 0.
fn key_of(bits: Words) -> Words {
    let is_negative = bits.y >= SIGN && any(bits != Words(0u, SIGN));
    return select(Words(bits.x, bits.y | SIGN), ~bits, is_negative);
}

fn bits_of(key: Words) -> Words {
    return select(~key, Words(key.x, key.y & ~SIGN), key.y >= SIGN);
}

fn is_less(a: Words, b: Words) -> bool {
    return a.y < b.y || (a.y == b.y && a.x < b.x);
}

fn power_of_two(exponent: i32) -> Real {
    return Real(bitcast<f32>(u32(clamp(exponent + 127, 0, 254)) << 23u));
}

fn exponent_of(bits: Words) -> u32 {
    return max((bits.y >> 20u) & 0x7ffu, 1u);
}

// The significand with 10 guard bits, shifted right to suit a larger exponent.
fn aligned(bits: Words, exponent: u32) -> Words {
    let leading = select(0u, 0x100000u, (bits.y & 0x7ff00000u) != 0u);
    let high = (((bits.y & 0xfffffu) | leading) << 10u) | (bits.x >> 22u);
    let shift = exponent - exponent_of(bits);
    if shift >= 32u { return Words(select(0u, high >> (shift - 32u), shift < 64u), 0u); }
    return Words(((bits.x << 10u) >> shift) | ((high << 1u) << (31u - shift)), high >> shift);
}

// |a - b| 2^scale, for finite a and b. It is exact between 2^-60 and 2^60, to Real's rounding.
fn gap(a: Words, b: Words, scale: i32) -> Real {
    let exponent = max(exponent_of(a), exponent_of(b));
    let p = aligned(a, exponent);
    let q = aligned(b, exponent);
    let large = select(p, q, is_less(p, q));
    let small = select(q, p, is_less(p, q));
    var result = large - small - Words(0u, u32(large.x < small.x));
    if (a.y ^ b.y) >= SIGN { result = large + small + Words(0u, u32(large.x + small.x < small.x)); }
    let value = Real(result.y) + Real(result.x) * power_of_two(-32);
    return value * power_of_two(min(i32(exponent) - 1053 + scale, 90));
}
