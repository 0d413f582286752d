// The binding of many training steps in one call. backends/native/optimizer.py describes its arguments.
#pragma once

#include "plan.h"

template <class T>
class TrainingCall {
  using Index = fckan::Index;

 public:
  // A parameter's pieces in the plan, its two moments, its index among the counts, and its weight decay.
  using Parameter = std::tuple<std::vector<int>, py::handle, py::handle, Index, double>;

  static double run(const fckan::Kernels<T>& kernels, const NativePlan& plan, int threads, py::handle pieces,
                    py::handle x, py::handle targets, py::handle weights, py::handle order,
                    py::handle outputs, Index batch_rows, py::handle rates,
                    std::tuple<int, double, double> loss, const std::vector<Parameter>& parameters,
                    py::handle counts, std::array<double, 3> adam) {
    NativePlan::Call<T> call(plan, threads, x, pieces);
    const Index table_rows = call.p.rows, width = call.p.outputs;
    fckan::Training<T> p = {call.p, int(plan.piece_shapes_.size()), plan.saved_width_,
                            Arguments<T>::rows_of(rates), batch_rows};
    const Index rows = p.network.rows = order.is_none() ? table_rows : Arguments<T>::rows_of(order);
    const Index last_rows = rows - (p.batches - 1) * batch_rows;
    if (p.batches < 1 || std::min(batch_rows, last_rows) < 1 + !plan.statistics_.empty())
      throw py::value_error("expected batches that hold a row, or two for a BatchNorm");
    p.loss = fckan::Loss(std::get<0>(loss)), p.loss_setting = std::get<1>(loss),
    p.loss_scale = std::get<2>(loss);
    p.order = order.is_none() ? nullptr : integers("the order", order, rows);
    if (p.loss == fckan::Loss::cross_entropy) {
      p.labels = integers("the labels", targets, table_rows);
    } else {
      p.targets = call.arguments.read("the targets", plan.required(targets), {table_rows, width});
    }
    for (Index k = 0; k < rows; ++k) {
      const Index row = p.order ? p.order[k] : k;
      if (row < 0 || row >= table_rows) throw py::value_error("expected an order of the table's own rows");
      if (p.labels && (p.labels[row] < 0 || p.labels[row] >= width))
        throw py::value_error(
            py::str("expected labels from 0 to {}, got {}").format(width - 1, p.labels[row]));
    }
    p.weights = call.arguments.read("the rows' weights", weights, {table_rows});
    p.network.y = Arguments<T>::write("the outputs", outputs, {rows, width});
    p.rates = Arguments<float>::write("the rates", rates, {p.batches});
    p.beta1 = adam[0], p.beta2 = adam[1], p.epsilon = adam[2];

    const Index count_size = Arguments<T>::rows_of(counts);
    float* const all_counts = Arguments<float>::write("the counts", counts, {count_size});
    const Items given(pieces);
    std::vector<fckan::Trained<T>> trained;
    for (const auto& [uses, mean, square, place, decay] : parameters) {
      const std::vector<Index>& shape = plan.piece_shapes_.at(uses.at(0));
      for (const int use : uses)
        if (plan.piece_shapes_.at(use) != shape) throw py::value_error("expected a parameter of one shape");
      if (place < 0 || place >= count_size) throw py::value_error("expected a count for each parameter");
      Index size = 1;
      for (const Index each : shape) size *= each;
      const auto state = [&](py::handle tensor) {
        return Arguments<T>::write("a weight's state", tensor, shape);
      };
      trained.push_back({size, int(uses.size()), uses.data(), state(given[uses[0]]), state(mean),
                         state(square), all_counts + place, decay});
    }
    p.parameters = trained.data(), p.parameter_count = int(trained.size());

    double total;
    {
      const py::gil_scoped_release release;
      total = kernels.train(p);
    }
    call.write_back();
    return total;
  }

 private:
  static const std::int64_t* integers(const char* name, py::handle tensor, Index size) {
    const dlpack::Tensor found = Arguments<T>::describe(NativePlan::required(tensor));
    if (found.device_type != dlpack::kCpu || found.type_code != dlpack::kInt || found.bits != 64 ||
        found.dimensions != 1 || found.shape[0] != size || (size > 1 && found.strides[0] != 1) || !found.data)
      throw py::value_error(py::str("expected {} to be {} contiguous int64 on the CPU").format(name, size));
    return reinterpret_cast<const std::int64_t*>(found.data + found.byte_offset);
  }
};
