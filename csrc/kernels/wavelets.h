// The wavelets, each as `ψ(u) = kHeight · f(kZoom · u)`, so that the constants can be folded into the edge's
// weight and scale. `at` gives f and its slope at a point that has been clamped to `kReach`, where the slope
// must vanish. The compiler drops the slope where nothing reads it.
#pragma once

#include "math.h"

namespace fckan::FCKAN_ISA {

struct Unscaled {
  static constexpr Real kZoom = 1, kHeight = 1;
};

// With `v = kZoom · u`, the window `exp(-u² / 2)` is `2^(-v²)`, and `u²` is `kRate · v²`.
struct GaussianWindow : Unscaled {
  static constexpr Real kZoom = 0.84932180028801904272, kRate = 1.38629436111989061883;
  static constexpr Real kReach = kSingle ? 11.26 : 31.98;  // the window is a denormal there, and so 0
};

struct DoG : GaussianWindow {
  static constexpr Real kHeight = -1 / kZoom;
  FCKAN_INLINE static Point at(Vec v) {
    const Vec square = v * v, bell = exp2_of_number(-square);
    return {v * bell, (1 - kRate * square) * bell};
  }
};

struct MexicanHat : GaussianWindow {
  static constexpr Real kHeight = 0.86732507058407751832;  // 2 / (√3 · π^¼)
  FCKAN_INLINE static Point at(Vec v) {
    const Vec square = v * v, bell = exp2_of_number(-square);
    return {(kRate * square - 1) * bell, (3 * kRate - kRate * kRate * square) * v * bell};
  }
};

struct Morlet : GaussianWindow {
  FCKAN_INLINE static Point at(Vec v) {
    const Vec bell = exp2_of_number(-(v * v));
    const Angle angle = Angle::moderate(5 / kZoom * v);
    return {angle.cos * bell, (-5 / kZoom * angle.sin - kRate * v * angle.cos) * bell};
  }
};

constexpr auto kSincSlope =
    series<kSingle ? 4 : 8>(-1.0 / 3, [](int k) { return -1.0 / (2 * k * (2 * k + 3)); });

struct Shannon : Unscaled {
  static constexpr Real kReach = kPi * (1 << 18);
  FCKAN_INLINE static Point at(Vec u) {
    const Vec size = at_least(abs(u), splat(Real(1e-18))), inverse = 1 / size;
    const Angle angle = Angle::moderate(size);  // beyond kLimit the error is like that of rounding `u`
    const Vec value = angle.sin * inverse;
    // Near 0 the difference cancels, and a Taylor series stands in.
    const Vec slope = size < Real(0.5) ? u * kSincSlope(u * u) : times_sign((angle.cos - value) * inverse, u);
    return {value, size >= kReach ? Vec{} : slope};
  }
};

struct Meyer : Unscaled {
  static constexpr Real kReach = 1;
  FCKAN_INLINE static Angle fade(Vec t) {
    return Angle::acute(kPi / 2 * (t * t) * (t * t) * (35 + t * (-84 + t * (70 - 20 * t))));
  }
  FCKAN_INLINE static Point at(Vec u) {
    const Vec size = abs(u), t = at_least(2 * size - 1, Vec{}), hump = t - t * t;
    // sin(πv) is cos(π(v - ½)), whose angle needs no reduction.
    const Angle wave = Angle::acute(kPi * size - kPi / 2), fade = Meyer::fade(t);
    const Vec slope = -kPi * (wave.sin * fade.cos + wave.cos * fade.sin * 140 * hump * hump * hump);
    const auto flat = (size >= kReach) | (size == 0);
    return {flat ? Vec{} : wave.cos * fade.cos, flat ? Vec{} : times_sign(slope, u)};
  }
};

template <class Body>
void with_wavelet(Wavelet wavelet, const Body& body) {
  switch (wavelet) {
    case Wavelet::dog: return body(DoG{});
    case Wavelet::mexican_hat: return body(MexicanHat{});
    case Wavelet::morlet: return body(Morlet{});
    case Wavelet::shannon: return body(Shannon{});
    case Wavelet::meyer: return body(Meyer{});
  }
}

}  // namespace fckan::FCKAN_ISA
