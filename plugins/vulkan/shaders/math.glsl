// The scalar ops. GLSL leaves its own functions undefined outside their domains, and lets many be
// coarse, so these rest only on exp, log and sqrt, where those are good.
#define INF uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define HALF_PI 1.5707963268
#define LN_2 0.6931471806

#define ADD(a, b) ((a) + (b))
#define SUB(a, b) ((a) - (b))
#define MUL(a, b) ((a) * (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define EQUAL(a, b) ((a) == (b))
#define LESS(a, b) ((a) < (b))
#define LESS_EQUAL(a, b) ((a) <= (b))
#define SELECT(a, b, c) ((a) ? (b) : (c))
#define BOTH(a, b) ((a) && (b))
#define EITHER(a, b) ((a) || (b))
#define DIFFER(a, b) ((a) != (b))
#define ONLY_SECOND(a, b) (!(a) && (b))
#define IMPLIES(a, b) (!(a) || (b))

// ---- Integers ----

int wrap_i8(int x) { return x << 24 >> 24; }
int wrap_i16(int x) { return x << 16 >> 16; }
uint wrap_u8(uint x) { return x & 0xffu; }
uint wrap_u16(uint x) { return x & 0xffffu; }

// Division works on magnitudes, since the least integer divided by -1 may trap.
#define INTEGER_OPS(T, Unsigned, bits) \
    T magnitude(T a) { return a < T(0) ? -a : a; } \
    T quotient(T a, T b) \
    { \
        T whole = T(Unsigned(magnitude(a)) / max(Unsigned(magnitude(b)), Unsigned(1))); \
        return b == T(0) ? T(0) : (a < T(0)) != (b < T(0)) ? -whole : whole; \
    } \
    T rest_of(T a, T b) { return b == T(0) ? T(0) : a - quotient(a, b) * b; } \
    T shift_left(T a, T b) { return Unsigned(b) < bits ? a << uint(b) : T(0); } \
    T shift_right(T a, T b) { return Unsigned(b) < bits ? a >> uint(b) : a >> (bits - 1) >> 1; }

INTEGER_OPS(int, uint, 32)
INTEGER_OPS(uint, uint, 32)
INTEGER_OPS(int64_t, uint64_t, 64)
INTEGER_OPS(uint64_t, uint64_t, 64)

// ---- Floats ----

// By its bits, which no driver's optimiser assumes away.
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

float with_sign_of(float x, float size)
{
    return uintBitsToFloat(floatBitsToUint(size) & 0x7fffffffu | floatBitsToUint(x) & 0x80000000u);
}

#define FROM_F16(bits) unpackHalf2x16(uint(bits)).x
#define FROM_BF16(bits) uintBitsToFloat(uint(bits) << 16)

uint shift_rounding(uint bits, int count)
{
    return (bits + (1u << (count - 1)) - 1u + (bits >> count & 1u)) >> count;
}

uint to_bf16(float x) { return is_nan(x) ? 0x7fc0u : shift_rounding(floatBitsToUint(x), 16); }

// packHalf2x16 may round in any direction.
uint to_f16(float x)
{
    uint size = floatBitsToUint(x) & 0x7fffffffu;
    uint normal = min(shift_rounding(size - (112u << 23), 13), 0x7c00u);
    uint bits = size < 113u << 23 ? uint(roundEven(abs(x) * 16777216.0)) : normal;
    return is_nan(x) ? 0x7e00u : bits | floatBitsToUint(x) >> 16 & 0x8000u;
}

float real_max(float a, float b) { return is_nan(a) ? a : is_nan(b) ? b : max(a, b); }
float real_min(float a, float b) { return is_nan(a) ? a : is_nan(b) ? b : min(a, b); }

// whole - a * b, for a product that is near it. Halves of 12 bits multiply exactly, fused or not.
float shortfall(float whole, float a, float b)
{
    vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a, b)) & 0xfffff000u);
    precise vec2 low = vec2(a, b) - high;
    precise float left = whole - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    return left;
}

// A card's quotients and roots may be a few steps off, so that 6 / 3 could round down to 1. Zeros,
// infinities and NaN fail the comparison, and stay as they are.
float corrected(float rough, float error)
{
    precise float fine = rough + error;
    return abs(error) < abs(rough) * exp2(-21.0) ? fine : rough;
}

float real_div(float a, float b)
{
    precise float rough = a / b;
    return corrected(rough, shortfall(a, rough, b) / b);
}

float real_sqrt(float x)
{
    float root = sqrt(x);
    return x < 0.0 ? NAN : corrected(root, shortfall(x, root, root) / (root + root));
}

float real_exp(float x)
{
    // In two halves near the top, where a card's exp2 overflows early.
    float e = exp(x > 80.0 ? 0.5 * x : max(x, -110.0));
    return is_nan(x) ? x : x > 89.0 ? INF : x > 80.0 ? e * e : e;
}

float real_expm1(float x)
{
    float series = x * (1.0 + x / 2 * (1.0 + x / 3 * (1.0 + x / 4 * (1.0 + x / 5 * (1.0 + x / 6 * (1.0 + x / 7))))));
    return abs(x) < 0.35 ? series : real_exp(x) - 1.0;
}

// log(x), where `excess` is x - 1 without rounding.
float logarithm(float x, float excess)
{
    float s = excess / (2.0 + excess), t = s * s;
    float series = 2.0 * s * (1.0 + t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9 + t / 11)))));
    return is_nan(x) || x < 0.0 ? NAN : x == 0.0 ? -INF : x == INF ? x : abs(excess) < 0.4 ? series : log(x);
}

float real_log(float x) { return logarithm(x, x - 1.0); }
float real_log1p(float x) { return logarithm(1.0 + x, x); }

float real_sigmoid(float x)
{
    float e = real_exp(-abs(x));
    return (x < 0.0 ? e : 1.0) / (1.0 + e);
}

float real_tanh(float x)
{
    float t = real_expm1(-2.0 * abs(x));
    return with_sign_of(x, t / (t + 2.0));
}

float half_exp(float x)
{
    float e = real_exp(0.5 * x);
    precise float halved = 0.5 * e;
    return halved * e;
}

float real_sinh(float x)
{
    float t = real_expm1(abs(x));
    return with_sign_of(x, abs(x) > 20.0 ? half_exp(abs(x)) : 0.5 * (t + t / (t + 1.0)));
}

float real_cosh(float x)
{
    float h = half_exp(abs(x));
    return h + 0.25 / h;
}

float real_asinh(float x)
{
    float a = abs(x);
    return with_sign_of(x, a > 1e9 ? real_log(a) + LN_2 : real_log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))));
}

float real_acosh(float x)
{
    precise float t = x - 1.0;
    return x < 1.0 ? NAN : x > 1e9 ? real_log(x) + LN_2 : real_log1p(t + sqrt(t * (t + 2.0)));
}

float real_atanh(float x) { return 0.5 * (real_log1p(x) - real_log1p(-x)); }

// Its Maclaurin series below 1, and formula 7.1.26 of Abramowitz and Stegun above.
float real_erf(float x)
{
    float s = x * x, t = 1.0 / (1.0 + 0.3275911 * abs(x));
    float high = 1.0 / 9360 - s * (1.0 / 75600 - s * (1.0 / 685440 - s / 6894720));
    float series = 1.0 - s * (1.0 / 3 - s * (1.0 / 10 - s * (1.0 / 42 - s * (1.0 / 216 - s * (1.0 / 1320 - s * high)))));
    float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return s < 1.0 ? 1.1283791671 * x * series : with_sign_of(x, 1.0 - tail * real_exp(-s));
}

// sin(x + quarters * pi / 2). The three pieces of pi / 2 multiply exactly for |x| up to 8192.
float turned_sine(float x, int quarters)
{
    float turns = roundEven(x / HALF_PI);
    precise float r = x - turns * 1.5703125 - turns * 4.837512969970703e-4 - turns * 7.549789954891882e-8;
    r = clamp(r, -1.0, 1.0);
    float s = r * r;
    float sine = r * (1.0 - s / 6 * (1.0 - s / 20 * (1.0 - s / 42 * (1.0 - s / 72))));
    float cosine = 1.0 - s / 2 * (1.0 - s / 12 * (1.0 - s / 30 * (1.0 - s / 56 * (1.0 - s / 90))));
    int quadrant = int(turns - 4.0 * floor(0.25 * turns)) + quarters;
    float size = (quadrant & 1) != 0 ? cosine : sine;
    return is_nan(x) || abs(x) == INF ? NAN : (quadrant & 2) != 0 ? -size : size;
}

float real_sin(float x) { return turned_sine(x, 0); }
float real_cos(float x) { return turned_sine(x, 1); }
float real_tan(float x) { return turned_sine(x, 0) / turned_sine(x, 1); }

// Halving the angle twice brings it within reach of the series.
float real_atan(float x)
{
    float t = abs(x) > 1.0 ? 1.0 / abs(x) : abs(x);
    t /= 1.0 + sqrt(1.0 + t * t);
    t /= 1.0 + sqrt(1.0 + t * t);
    float s = t * t, angle = 4.0 * t * (1.0 - s * (1.0 / 3 - s * (1.0 / 5 - s * (1.0 / 7 - s / 9))));
    return with_sign_of(x, abs(x) > 1.0 ? HALF_PI - angle : angle);
}

float real_asin(float x) { return real_atan(x / real_sqrt((1.0 - x) * (1.0 + x))); }
float real_acos(float x) { return 2.0 * real_atan(real_sqrt((1.0 - x) / (1.0 + x))); }

float real_pow(float a, float b)
{
    bool is_whole = floor(b) == b, is_odd = is_whole && floor(0.5 * b) != 0.5 * b;
    float size = abs(a) == 1.0 ? 1.0 : real_exp(b * real_log(abs(a)));
    if (b == 0.0 || a == 1.0)
        return 1.0;
    if (is_nan(b) || a < 0.0 && a != -INF && !is_whole)
        return NAN;
    return b == 2.0 ? a * a : is_odd ? with_sign_of(a, size) : size;
}
