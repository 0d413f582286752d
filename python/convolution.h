// The binding of one part of a convolution.
#pragma once

#include "groups.h"

// What both kinds of layer share: `(axes, skip, threads, image, y, grad_y, grad_image)`.
template <class T>
class ConvolutionCall {
  using Index = fckan::Index;

 public:
  explicit ConvolutionCall(const py::tuple& items)
      : result_(Arguments<T>::shape_of(items[items[4].is_none() ? 5 : 4])), tensors(result_.at(0)) {
    const py::list axes = items[0];
    const std::vector<Index> image = Arguments<T>::shape_of(items[3]);
    const Index groups = result_[0];
    require(axes.size() <= 3 && image.size() == 2 + axes.size() && result_.size() == 3 && groups &&
                image[1] % groups == 0,
            "an image with the window's axes, and channels for each group");
    geometry_ = {{}, image[0], image[1] / groups, image[1], items[1].cast<bool>()};
    shape = {image[0], geometry_.channels, result_[2], items[2].cast<int>()};
    for (std::size_t k = 0; k < 3; ++k) {
      fckan::ConvolutionAxis& axis = geometry_.axes[k] = {1, 1, 0, 1, 1, 1, 1, 1};
      if (k + axes.size() >= 3) {
        const std::size_t own = k + axes.size() - 3;
        const Items numbers(axes[own], 8);
        const auto at = [&](int n) { return numbers[n].cast<Index>(); };
        axis = {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
        const Index least =
            std::min({axis.positions, axis.stride, axis.reads, axis.dilation, axis.shifts, axis.lag});
        require(axis.pixels == image[2 + own] && least >= 1, "a window that fits the image");
      }
      geometry_.image_stride *= axis.pixels;
      shape.rows *= axis.positions, shape.inputs *= axis.reads, shape.outputs *= axis.shifts;
    }
    const Index share = geometry_.image_stride / groups;
    x_ = {image_.read("the image", items[3], image), share};
    grad_x_ = {image_.write("the image's gradient", items[6], image), items[6].is_none() ? 0 : share};
    y_ = tensors.write("the output", items[4], shape.rows, result_[2]);
    grad_y_ = tensors.read("the output's gradient", items[5], shape.rows, result_[2]);
  }

  // Run `kernel` on each group's `layer(group)`, which has its settings, its weights and their gradients.
  template <class Kernel, class Layer>
  void launch(Kernel kernel, const Layer& layer) const {
    tensors.launch(shape, false, [&](Index g, fckan::Shape own) {
      auto p = layer(g);
      static_cast<fckan::Shape&>(p) = own;
      p.x = x_[g], p.grad_x = grad_x_[g], p.y = y_[g], p.grad_y = grad_y_[g];
      kernel(geometry_, p);
    });
  }

 private:
  const std::vector<Index> result_;
  fckan::Convolution geometry_;
  Arguments<T> image_;
  Stacked<const T> x_, grad_y_;
  Stacked<T> y_, grad_x_;

 public:
  Groups<T> tensors;
  fckan::Shape shape;  // of the layer, with a row for each position of the result
};

template <class T>
void convolve_basis(const fckan::Kernels<T>& kernels, const py::tuple& image, int basis, int coefficients,
                    int order, bool uneven, int base, fckan::Index grid_columns, py::handle weight,
                    py::handle base_weight, py::handle grid, const py::list& results) {
  require_basis(basis, base, grid_columns, weight, base_weight, grid);
  ConvolutionCall<T> call(image);
  const fckan::Index inputs = call.shape.inputs, outputs = call.shape.outputs;
  const auto weights = call.tensors.read("the weight", weight, inputs, coefficients, outputs);
  const auto base_weights = call.tensors.read("the base weight", base_weight, inputs, outputs);
  const auto grids = call.tensors.read("the grid", grid, inputs, grid_columns);
  const auto grads = call.tensors.write("a gradient", results[0], inputs, coefficients, outputs);
  const auto base_grads = call.tensors.write("a gradient", results[1], inputs, outputs);
  call.launch(kernels.convolve_basis, [&](fckan::Index g) {
    fckan::Contraction<T> p = {{}, fckan::Basis(basis), coefficients, order, 0, uneven};
    p.base = fckan::Basis(base), p.weight = weights[g], p.base_weight = base_weights[g], p.grid = grids[g];
    p.grad_weight = grads[g], p.grad_base_weight = base_grads[g];
    return p;
  });
}

template <class T>
void convolve_wavelets(const fckan::Kernels<T>& kernels, const py::tuple& image, int wavelet, T min_scale,
                       py::handle weight, py::handle scale, py::handle translation, const py::list& results) {
  require_wavelet(weight, scale, translation);
  ConvolutionCall<T> call(image);
  const fckan::Index inputs = call.shape.inputs, outputs = call.shape.outputs;
  const auto weights = call.tensors.read("the weight", weight, inputs, outputs);
  const auto scales = call.tensors.read("the scale", scale, inputs, outputs);
  const auto translations = call.tensors.read("the translation", translation, inputs, outputs);
  Stacked<T> grads[3];
  for (int k = 0; k < 3; ++k) grads[k] = call.tensors.write("a gradient", results[k], inputs, outputs);
  call.launch(kernels.convolve_wavelets, [&](fckan::Index g) {
    fckan::EdgeSum<T> p = {{}, fckan::Wavelet(wavelet), min_scale};
    p.weight = weights[g], p.scale = scales[g], p.translation = translations[g];
    p.grad_weight = grads[0][g], p.grad_scale = grads[1][g], p.grad_translation = grads[2][g];
    return p;
  });
}
