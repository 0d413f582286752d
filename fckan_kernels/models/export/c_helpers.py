"""The formulas in C. `@` stands for the prefix of private names. A helper calls only earlier ones."""

HELPERS = {
    "silu": """
static inline float @silu(float x) { return x / (1 + expf(-x)); }""",
    "gelu": """
static inline float @gelu(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }""",
    "min": """
static inline float @min(float a, float b) { return a < b || isnan(a) ? a : b; }""",
    "max": """
static inline float @max(float a, float b) { return a > b || isnan(a) ? a : b; }""",
    "bits": """
typedef union { float value; unsigned bits; } @bits;
typedef char @unsigned_has_32_bits[sizeof(unsigned) == 4 ? 1 : -1];""",
    "limit": """
/* `limit` if u is larger in size, or else u, NaN included. With no branch, its loop can be vectorised. */
static inline float @limit(float u, float limit) {
  @bits a, b;
  a.value = u;
  b.value = limit;
  const unsigned beyond = 0u - ((a.bits & 0x7fffffffu) - b.bits <= 0x7f800000u - b.bits);
  a.bits = (a.bits & ~beyond) | (b.bits & beyond);
  return a.value;
}""",
    "exp": """
/* exp(a) for -87 < a <= 0, as a power of 2 times a series. A call of expf would keep its loop scalar. */
static inline float @exp(float a) {
  @bits power;
  power.value = a * 1.442695f + 12583039.0f; /* 1.5 * 2^23 + 127: the low bits are the exponent */
  const float n = (float)((int)(power.bits & 0xffu) - 127);
  const float r = a - n * 0.693359375f + n * 2.1219444e-4f;
  power.bits <<= 23;
  const float tail = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f)));
  return power.value * (1 + r * (1 + r * (0.5f + r * tail)));
}""",
    "dog": """
static inline float @dog(float u) { return -u * @exp(-0.5f * u * u); }""",
    "mexican_hat": """
static inline float @mexican_hat(float u) { return 0.86732507f * (u * u - 1) * @exp(-0.5f * u * u); }""",
    "morlet": """
static inline float @morlet(float u) { return cosf(5 * u) * @exp(-0.5f * u * u); }""",
    "shannon": """
static inline float @shannon(float u) { return fabsf(u) < 1e-4f ? 1 : sinf(u) / u; }""",
    "meyer": """
static inline float @meyer(float u) {
  const float size = fabsf(u), t = size > 0.5f ? 2 * size - 1 : 0;
  const float fade = t * t * t * t * (35 + t * (-84 + t * (70 - 20 * t)));
  return sinf(3.1415927f * size) * cosf(1.5707964f * fade);
}""",
    "rbf": """
static inline float @rbf(float u) {
  u = @limit(u, 9);
  return @exp(-u * u);
}""",
    "rswaf": """
static inline float @rswaf(float u) {
  const float e = @exp(-2 * fabsf(@limit(u, 40)));
  return 4 * e / ((1 + e) * (1 + e));
}""",
    "chebyshev": """
static inline void @chebyshev(float x, int count, float *b) {
  b[0] = 1;
  b[1] = tanhf(x);
  for (int n = 1; n + 1 < count; n++) b[n + 1] = 2 * b[1] * b[n] - b[n - 1];
}""",
    "legendre": """
static inline void @legendre(float x, int count, float *b) {
  b[0] = 1;
  b[1] = tanhf(x);
  for (int n = 1; n + 1 < count; n++)
    b[n + 1] = ((float)(2 * n + 1) * b[1] * b[n] - (float)n * b[n - 1]) / (float)(n + 1);
}""",
    "fourier": """
static inline void @fourier(float x, int count, float *b) {
  b[0] = cosf(x);
  b[1] = sinf(x);
  for (int n = 2; n < count; n += 2) {
    b[n] = b[n - 2] * b[0] - b[n - 1] * b[1];
    b[n + 1] = b[n - 1] * b[0] + b[n - 2] * b[1];
  }
}""",
    "interval": """
/* floor(t), but at least low and at most high. Leaves t as the distance from that interval's middle. */
static inline int @interval(float *t, int low, int high) {
  const float held = *t < (float)low ? (float)low : *t > (float)high ? (float)high : *t;
  const int interval = isnan(held) ? low : (int)(held - (float)low) + low;
  *t = held - (float)interval - 0.5f;
  return interval;
}""",
    "clamp": """
static inline int @clamp(int k, int high) { return k < 0 ? 0 : k > high ? high : k; }""",
    "first_curve": """
/* The first of the order + 1 curves, out of count, that can be other than 0 at x. */
static inline int @first_curve(float x, const float *knots, int order, int count) {
  int low = 0, high = count - order - 1;
  while (low < high) {
    const int middle = (low + high + 1) / 2;
    if (x >= knots[middle + order]) low = middle;
    else high = middle - 1;
  }
  return low;
}""",
    "bs": """
/* The B-splines that start at knots[0] to knots[order], by Cox-de Boor. b has 2 * order + 1 places. */
static inline void @bs(float x, const float *knots, int order, float *b) {
  for (int g = 0; g <= 2 * order; g++) b[g] = isnan(x) ? x : (float)(x >= knots[g] && x < knots[g + 1]);
  for (int degree = 1; degree <= order; degree++)
    for (int g = 0; g + degree <= 2 * order + 1; g++) {
      const float gap = knots[g + degree] - knots[g], value = b[g];
      if (fabsf(value) <= 0) continue;
      const float share = gap > 1e-18f ? value / gap : 0 * value;
      if (g > 0) b[g - 1] += (knots[g + degree] - x) * share;
      b[g] = (x - knots[g]) * share;
    }
}""",
    "relu": """
static inline void @relu(float x, const float *knots, int order, float *b) {
  for (int g = 0; g <= order; g++) {
    const float gap = knots[g + order + 1] - knots[g], t = gap > 1e-18f ? (x - knots[g]) / gap : 0;
    const float bump = t <= 0 || t >= 1 ? 0 : 4 * t * (1 - t);
    b[g] = bump * bump;
  }
}""",
    "clip": """
static inline double @clip(double v, double low, double high) {
  return v < low ? low : v > high ? high : v;
}""",
    "soften": """
/* t itself from low to high, and at most 1 beyond them. */
static inline double @soften(double t, double low, double high) {
  const double inside = @clip(t, low, high);
  return inside + (t - inside) / (1 + fabs(t - inside));
}""",
    "category": """
/* The last entry is for any category that the table does not have. */
static inline double @category(double code, const double *table, int count) {
  return table[code >= 0 && code < count ? (int)code : count - 1];
}""",
    "interpolate": """
static inline double @interpolate(double v, const double *knots, const double *levels, int count) {
  int k = 1;
  while (k + 1 < count && v > knots[k]) k++;
  const double share = @clip((v - knots[k - 1]) / (knots[k] - knots[k - 1]), 0, 1);
  return levels[k - 1] + (levels[k] - levels[k - 1]) * share;
}""",
}
