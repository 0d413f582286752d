// The wavelets' higher derivatives. Each `derivatives(Psi, u, last, d)` sets `d[k]` to ψ⁽ᵏ⁾(u) for k up to
// `last`. Unlike in wavelets.h, `u` is not zoomed. It has been clamped to a range beyond which all the
// derivatives vanish.
#pragma once

#include "basis_derivatives.h"
#include "wavelets.h"

namespace fckan::FCKAN_ISA {

// The derivatives of exp(-u² / 2) from the `First` on, times `height`: Hermite's recurrence.
template <int First>
FCKAN_INLINE void of_gaussian(Vec u, Real height, int last, Vec* d) {
  Vec previous{}, current = height * decay(0.5, u * u);
  FCKAN_UNROLL
  for (int k = 1; k < First + kOrders; ++k) {
    if (k > First + last) break;
    previous = std::exchange(current, k == 1 ? -u * current : -u * current - Real(k - 1) * previous);
    if (k >= First) d[k - First] = current;
  }
}

FCKAN_INLINE void derivatives(DoG, Vec u, int last, Vec* d) { of_gaussian<1>(u, 1, last, d); }

FCKAN_INLINE void derivatives(MexicanHat, Vec u, int last, Vec* d) {
  of_gaussian<2>(u, MexicanHat::kHeight, last, d);
}

// The same recurrence on exp(5iu - u² / 2), of which ψ is the real part.
FCKAN_INLINE void derivatives(Morlet, Vec u, int last, Vec* d) {
  const Vec bell = decay(0.5, u * u);
  const Angle angle = Angle::moderate(5 * u);
  Angle previous{}, current = {angle.sin * bell, angle.cos * bell};
  d[0] = current.cos;
  for (int k = 0; k < last; ++k) {
    previous = std::exchange(current, {5 * current.cos - u * current.sin - Real(k) * previous.sin,
                                       -5 * current.sin - u * current.cos - Real(k) * previous.cos});
    d[k + 1] = current.cos;
  }
}

// Taylor's series of the n-th derivative of sin(u) / u, in u², and divided by u if n is odd. For |u| < 2.
constexpr auto sinc_series(int n) {
  const int odd = n % 2;
  return series<kSingle ? 8 : 13>(((n + odd) % 4 ? -1.0 : 1.0) / (n + odd + 1), [=](int k) {
    const double degree = 2 * k + odd;
    return -(n + degree - 1) / ((n + degree + 1) * degree * (degree - 1));
  });
}

// u · ψ⁽ᵏ⁾ + k · ψ⁽ᵏ⁻¹⁾ = sin⁽ᵏ⁾ u. This recurrence is stable towards higher k far from 0, and towards lower
// k near 0.
FCKAN_INLINE void derivatives(Shannon, Vec u, int last, Vec* d) {
  static constexpr decltype(sinc_series(0)) kSeries[kOrders] = {
      sinc_series(0), sinc_series(1), sinc_series(2), sinc_series(3), sinc_series(4), sinc_series(5)};
  const auto near = abs(u) < 2;
  const Angle angle = Angle::moderate(u);
  const Vec inverse = (near | (abs(u) >= Shannon::kReach)) ? Vec{} : 1 / u, small = near ? u : Vec{};
  d[0] = angle.sin * inverse;
  for (int k = 1; k <= last; ++k) d[k] = (quarter_turns(angle, k).sin - Real(k) * d[k - 1]) * inverse;
  Vec current = kSeries[last](small * small) * (last % 2 ? small : splat(1));
  for (int k = last; k >= 0; --k) {
    d[k] = near ? current : d[k];
    if (k) current = (quarter_turns(angle, k).sin - small * current) * (1 / Real(k));
  }
}

__attribute__((noinline)) inline void derivatives(Meyer, Vec u, int last, Vec* d) {
  const Vec size = abs(u), t = at_least(2 * size - 1, Vec{}), hump = t - t * t, tilt = 1 - 2 * t;
  const Angle wave = Angle::acute(kPi * size - kPi / 2), fade = Meyer::fade(t);
  // The derivatives of the fade's angle, from the first on.
  const Vec rates[] = {140 * kPi * hump * hump * hump, 840 * kPi * hump * hump * tilt,
                       3360 * kPi * hump * (1 - 5 * hump), 6720 * kPi * tilt * (1 - 10 * hump),
                       161280 * kPi * (5 * hump - 1)};
  Vec waves[kOrders], cosines[kOrders] = {fade.cos}, sines[kOrders] = {fade.sin};
  const auto flat = (size >= Meyer::kReach) | (size == 0);
  Real gain = 1;
  FCKAN_UNROLL
  for (int k = 0; k < kOrders; ++k, gain *= kPi) {
    if (k > last) break;
    if (k) cosines[k] = -of_product(rates, sines, k - 1), sines[k] = of_product(rates, cosines, k - 1);
    waves[k] = gain * quarter_turns(wave, k).cos;
    const Vec product = of_product(waves, cosines, k);
    d[k] = flat ? Vec{} : k % 2 ? times_sign(product, u) : product;
  }
}

// Differentiating ψ((x - t) / s) n times by x and m times by s gives φ(u) / sⁿ⁺ᵐ, where φ is a sum of
// uᵏ · ψ⁽ⁿ⁺ᵏ⁾(u) for k up to m. Its slope is the φ of n + 1.
struct MixedDerivative {
  int n, m;
  Real terms[2][kMaxDerivative + 1];

  MixedDerivative(int by_input, int by_scale) : n(by_input), m(by_scale) {
    for (int sloped = 0; sloped < 2; ++sloped)
      for (int k = 0; k <= m; ++k) {
        terms[sloped][k] = m % 2 ? -kBinomial[m][k] : kBinomial[m][k];
        for (int j = k; j < m; ++j) terms[sloped][k] *= n + sloped + j;
      }
  }

  // Call `body(order)` with a constant: `n` for the derivatives that a Laplacian needs, which lets `at`
  // unroll, and 0 for any other.
  template <class Body>
  FCKAN_INLINE void with_order(const Body& body) const {
    if (m || n < 1 || n > 2) return body(Constant<0>{});
    n == 1 ? body(Constant<1>{}) : body(Constant<2>{});
  }

  template <class Psi, bool Sloped, int Order>
  FCKAN_INLINE Point at(Vec u) const {
    const int n = Order ? Order : this->n, m = Order ? 0 : this->m;
    Vec d[kOrders];
    derivatives(Psi{}, u, n + m + Sloped, d);
    if (!m) return {d[n], d[n + Sloped]};
    Point phi{};
    for (int k = m; k >= 0; --k)
      phi = {phi.value * u + terms[0][k] * d[n + k], phi.slope * u + terms[1][k] * d[n + k + Sloped]};
    return phi;
  }
};

}  // namespace fckan::FCKAN_ISA
