#include "lode/train/mpi/mpi.h"

#include <mpi.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <exception>
#include <iostream>

#include "lode/autograd/accumulator.h"
#include "lode/autograd/tape.h"
#include "lode/framework/float_mode.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/compare.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::Access;
using internal::Require;

// What a rank has for a parameter, if it is not that many rows.
constexpr double kNothing = -1;
constexpr double kDense = -2;

int Count(int64_t count) {
  Require(count <= INT_MAX, "MPI", count, " elements are too many for one message");
  return static_cast<int>(count);
}

// Errors of MPI itself end all ranks, through its default handler.
class MpiReplicas : public Replicas {
 public:
  MpiReplicas() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int64_t gradient_bytes() const override { return bytes_; }

  std::vector<double> Sum(std::vector<double> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), Count(std::ssize(values)), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
    return values;
  }

  std::string Broadcast(std::string bytes) override {
    int64_t size = std::ssize(bytes);
    MPI_Bcast(&size, 1, MPI_INT64_T, 0, MPI_COMM_WORLD);
    bytes.resize(size);
    for (int64_t at = 0; at < size; at += INT_MAX) {
      MPI_Bcast(&bytes[at], Count(std::min<int64_t>(size - at, INT_MAX)), MPI_BYTE, 0,
                MPI_COMM_WORLD);
    }
    return bytes;
  }

  std::vector<std::string> Gather(std::string bytes) override {
    const int own = Count(std::ssize(bytes));
    std::vector<int> sizes(size_);
    MPI_Gather(&own, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::vector<int> starts = {0};
    for (const int size : sizes) starts.push_back(Count(int64_t{starts.back()} + size));
    std::string joined(starts.back(), '\0');
    MPI_Gatherv(bytes.data(), own, MPI_BYTE, joined.data(), sizes.data(), starts.data(), MPI_BYTE,
                0, MPI_COMM_WORLD);
    std::vector<std::string> all(rank_ == 0 ? size_ : 0);
    for (size_t i = 0; i < all.size(); ++i) all[i] = joined.substr(starts[i], sizes[i]);
    return all;
  }

  // The ranks first tell each other what they have, so that all then make the same calls.
  void Average(const Parameters& parameters, Gradients& gradients, double weight) override {
    Require(weight >= 0 && std::isfinite(weight), "Average", "the weight cannot be ", weight);
    if (size_ == 1) return;
    const std::vector<Parameter> all = parameters.All();
    const std::vector<std::vector<double>> offers = Offers(all, gradients, weight);
    double total = 0;
    for (const double part : offers.back()) total += part;
    const double share = total > 0 ? weight / total : 0;

    std::vector<Parameter> dense;
    for (size_t i = 0; i < all.size(); ++i) {
      internal::CountInNorm(gradients, all[i]);
      if (std::ranges::min(offers[i]) == kDense) {
        dense.push_back(all[i]);
      } else if (std::ranges::max(offers[i]) != kNothing) {
        SumRows(all[i], offers[i], share, gradients);
      }
    }
    SumDense(dense, parameters.dtype(), share, gradients);
    AverageStatistics(all, offers.back(), total);
  }

 private:
  // The mean is taken of the differences from rank 0, so a figure that all agree on keeps its bits.
  void AverageStatistics(std::vector<Parameter> statistics, const std::vector<double>& weights,
                         double total) {
    std::erase_if(statistics, [](const Parameter& p) { return !p.is_statistic(); });
    if (statistics.empty()) return;
    const PauseTape constants;
    std::vector<Tensor> figures;
    figures.reserve(statistics.size());
    for (const Parameter& p : statistics) {
      figures.push_back(Reshape(Cast(p, DType::kFloat64), {p.shape().elements()}));
    }
    const Tensor own = Concat(figures, 0);
    const std::vector<Tensor> ranks = GatherRows(own, std::vector<int64_t>(size_, own.size()));
    Tensor mean = ranks[0];
    for (int rank = 1; rank < size_ && total > 0; ++rank) {
      const Tensor change = (ranks[rank] - ranks[0]) * (weights[rank] / total);
      mean = Where(Equal(ranks[rank], ranks[0]), mean, mean + change);  // Infinities too.
    }
    int64_t at = 0;
    for (const Parameter& p : statistics) {
      Tensor part = Reshape(Slice(mean, at, at + p.shape().elements(), 0), p.shape());
      if (p.dtype() == DType::kInt64) part = Where(Less(part, 0), part - 0.5, part + 0.5);
      p.Assign(Cast(part, p.dtype()));
      at += part.size();
    }
  }

  // For each parameter, and last for the weight, what each rank has.
  std::vector<std::vector<double>> Offers(const std::vector<Parameter>& all,
                                          const Gradients& gradients, double weight) {
    std::vector<double> own;
    for (const Parameter& parameter : all) {
      const Gradient* found = gradients.Find(parameter);
      own.push_back(found == nullptr  ? kNothing
                    : found->sparse() ? static_cast<double>(found->rows.size())
                                      : kDense);
    }
    own.push_back(weight);
    std::vector<double> flat(own.size() * size_);
    const int count = Count(std::ssize(own));
    MPI_Allgather(own.data(), count, MPI_DOUBLE, flat.data(), count, MPI_DOUBLE, MPI_COMM_WORLD);
    bytes_ += count * int64_t{sizeof(double)};
    std::vector<std::vector<double>> offers(own.size());
    for (size_t i = 0; i < flat.size(); ++i) offers[i % own.size()].push_back(flat[i]);
    return offers;
  }

  void SumDense(const std::vector<Parameter>& dense, DType dtype, double share,
                Gradients& gradients) {
    int64_t count = 0;
    for (const Parameter& parameter : dense) count += parameter.shape().elements();
    if (count == 0) return;
    const Tensor flat = Access::Allocate({{count}, dtype});
    int64_t at = 0;
    for (const Parameter& parameter : dense) {
      const Tensor own = gradients[parameter];
      const Tensor place = Access::Alias(flat, {own.shape(), dtype}, at);
      internal::WithFloat(dtype, [&]<class T>() {
        const internal::FloatMode mode;
        std::ranges::transform(own.data<T>(), Access::Data<T>(place),
                               [by = static_cast<T>(share)](T x) { return x * by; });
      });
      gradients.Set(parameter, {place});
      at += own.size();
    }
    MPI_Allreduce(MPI_IN_PLACE, Access::Data(flat), Count(count),
                  dtype == DType::kFloat32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    bytes_ += count * internal::SizeOf(dtype);
  }

  // Each rank adds up all the ranks' rows, in the same order.
  void SumRows(const Parameter& table, const std::vector<double>& offers, double share,
               Gradients& gradients) {
    std::vector<int64_t> rows;
    rows.reserve(offers.size());
    for (const double offer : offers) rows.push_back(std::llround(std::max(offer, 0.0)));
    const Gradient* found = gradients.Find(table);
    const Gradient own = found != nullptr
                             ? *found
                             : Gradient{Tensor::Zeros(table.shape().With(0, 0), table.dtype()),
                                        Tensor::Zeros({0}, DType::kInt64)};
    const std::vector<Tensor> ids = GatherRows(own.rows, rows);
    const std::vector<Tensor> values = GatherRows(own.values * share, rows);
    internal::Accumulator sum;
    for (int rank = 0; rank < size_; ++rank) sum.Add({values[rank], ids[rank]});
    gradients.Set(table, sum.Take({table.shape(), table.dtype()}));
  }

  // Every rank's `own`, given how many rows each has.
  std::vector<Tensor> GatherRows(const Tensor& own, const std::vector<int64_t>& rows) {
    const int64_t width = own.shape().cols();
    const int64_t row_bytes = width * internal::SizeOf(own.dtype());
    std::vector<int> sizes;
    std::vector<int> starts;
    int64_t total = 0;
    for (const int64_t count : rows) {
      sizes.push_back(Count(count * row_bytes));
      starts.push_back(Count(total * row_bytes));
      total += count;
    }
    const Tensor all = Access::Allocate({own.shape().With(0, total), own.dtype()});
    MPI_Allgatherv(Access::Data(own), sizes[rank_], MPI_BYTE, Access::Data(all), sizes.data(),
                   starts.data(), MPI_BYTE, MPI_COMM_WORLD);
    bytes_ += sizes[rank_];
    std::vector<Tensor> parts;
    int64_t first = 0;
    for (const int64_t count : rows) {
      parts.push_back(Access::Alias(all, {own.shape().With(0, count), own.dtype()}, first * width));
      first += count;
    }
    return parts;
  }

  int rank_ = 0;
  int size_ = 1;
  int64_t bytes_ = 0;
};

}  // namespace

int RunWithMpi(const std::function<int(Replicas&)>& body) {
  int running = 0;
  int provided = 0;
  MPI_Initialized(&running);
  if (running == 0) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MpiReplicas replicas;
  int code = 1;
  try {
    code = body(replicas);
  } catch (const std::exception& failure) {
    std::cerr << internal::Text("rank ", replicas.rank(), ": ", failure.what(), '\n');
  }
  std::cout.flush();
  if (code != 0) MPI_Abort(MPI_COMM_WORLD, code);
  if (running == 0) MPI_Finalize();
  return code;
}

}  // namespace lode
