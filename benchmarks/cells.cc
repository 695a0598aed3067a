#include "benchmarks/cells.h"

#include <cmath>
#include <map>

namespace lode::benchmarks {
namespace {

// A memory [..., keys, values], or its transpose, and three ways to spell its products.
class Matrix {
 public:
  explicit Matrix(const CellSettings& settings)
      : spelling_(settings.spelling), transposed_(settings.transposed) {
    if (spelling_ != "einsum" && spelling_ != "broadcast" && spelling_ != "matmul")
      throw Error("--spelling must be einsum, broadcast or matmul");
  }

  StepMemory Memory(Step& step, const Shape& heads, int64_t keys, int64_t values) const {
    const int last = heads.rank();
    return step.Memory(
        heads.Inserting(last, keys).Inserting(transposed_ ? last : last + 1, values));
  }
  // Lines a vector up with the memory's keys, or with its values.
  Tensor ByKey(const Tensor& x) const { return Unsqueeze(x, transposed_ ? -2 : -1); }
  Tensor ByValue(const Tensor& x) const { return Unsqueeze(x, transposed_ ? -1 : -2); }
  // Lays out a weight [values, keys] as the memory is.
  Tensor Weight(const Tensor& w) const { return transposed_ ? w : Transpose(w); }

  Tensor Outer(const Tensor& k, const Tensor& v) const {
    if (spelling_ == "broadcast") return ByKey(k) * ByValue(v);
    if (spelling_ == "einsum")
      return Einsum(transposed_ ? "...k,...v->...vk" : "...k,...v->...kv", k, v);
    return transposed_ ? MatMul(ByValue(v), ByKey(k)) : MatMul(ByKey(k), ByValue(v));
  }
  Tensor Read(const Tensor& q, const Tensor& s) const {
    if (spelling_ == "broadcast") return Sum(ByKey(q) * s, transposed_ ? -1 : -2);
    if (spelling_ == "einsum")
      return Einsum(transposed_ ? "...k,...vk->...v" : "...k,...kv->...v", q, s);
    return transposed_ ? Squeeze(MatMul(s, Unsqueeze(q, -1)), -1)
                       : Squeeze(MatMul(Unsqueeze(q, -2), s), -2);
  }

 private:
  std::string spelling_;
  bool transposed_;
};

// A layer in three parts. `before` gives the `inputs` of `recur`, and then what only `after` needs.
struct Cell {
  std::function<Tensors(const Tensor& x)> before;
  size_t inputs;
  std::function<Tensor(Step& step, const Tensors& in)> recur;
  std::function<Tensor(const Tensor& y, const Tensors& in)> after;
};

// What every cell is built from.
struct Sizes {
  explicit Sizes(const CellSettings& settings)
      : head(settings.head), heads(128 / head), width(heads * head), matrix(settings) {}

  Tensor Heads(const Tensor& x) const { return Reshape(x, {-1, heads, head}); }
  Tensor Unit(const Tensor& x) const { return RmsNorm(Heads(x)) * (1 / std::sqrt(head)); }
  // Normalises each head, gates it by `gate` of the last input, and projects.
  auto Finish(const Parameters& p, Tensor (*gate)(const Tensor&)) const {
    return [norm = RmsNormalization(p / "norm", head, {.epsilon = 1e-5}),
            out = Linear(p / "out", width, width, {.bias = false}), gate,
            flat = Shape{-1, width}](const Tensor& y, const Tensors& in) {
      return out(Reshape(norm(y), flat) * gate(in.back()));
    };
  }

  int64_t head;
  int64_t heads;
  int64_t width;
  Matrix matrix;
};

Tensor ByHead(const Tensor& x) { return Unsqueeze(Unsqueeze(x, 2), 3); }

Cell MambaCell(const Parameters& p, const Sizes& z) {
  constexpr int64_t kState = 16;
  constexpr int64_t kRank = 8;
  const int64_t inner = 2 * z.width;
  const Linear into(p / "into", z.width, 2 * inner, {.bias = false});
  const Linear select(p / "select", inner, kRank + 2 * kState, {.bias = false});
  const Linear interval(p / "interval", kRank, inner);
  interval.bias().Assign(init::Uniform(-6.9, -2.3)({inner}, DType::kFloat32, Random(1)));
  const Parameter log_rate = p.Add("log_rate", {inner, kState}, init::Uniform(0, std::log(kState)));
  const Parameter skip = p.Add("skip", {inner}, init::Constant(1));
  const Linear out(p / "out", inner, z.width, {.bias = false});
  return {[=](const Tensor& x) {
            const Tensors halves = Split(Silu(into(x)), 2);
            const Tensors parts = Split(select(halves[0]), {kRank, kState, kState});
            const Tensor dt = Softplus(interval(parts[0]));
            return Tensors{dt, dt * halves[0], parts[1], parts[2], halves[0], halves[1]};
          },
          4,
          [=, m = z.matrix](Step& step, const Tensors& in) {
            const StepMemory h = m.Memory(step, {}, kState, inner);
            const Tensor decay = Exp(m.ByValue(in[0]) * m.Weight(-Exp(log_rate)));
            const Tensor next = decay * h.previous() + m.Outer(in[2], in[1]);
            h.Update(next);
            return m.Read(in[3], next);
          },
          [=](const Tensor& y, const Tensors& in) { return out((y + skip * in[4]) * in[5]); }};
}

Cell DeltaCell(const Parameters& p, const Sizes& z) {
  const Linear into(p / "into", z.width, 4 * z.width, {.bias = false});
  const Linear forget(p / "forget", z.width, z.heads);
  const Linear write(p / "write", z.width, z.heads);
  const Parameter log_rate = p.Add("log_rate", {z.heads}, init::Uniform(-4, -1));
  return {[=](const Tensor& x) {
            const Tensors g = Split(Silu(into(x)), 4);
            const Tensor alpha = Exp(-Exp(log_rate) * Softplus(forget(x)));
            return Tensors{z.Unit(g[0]), z.Unit(g[1]),      z.Heads(g[2]),
                           alpha,        Sigmoid(write(x)), g[3]};
          },
          5,
          [z, m = z.matrix](Step& step, const Tensors& in) {
            const StepMemory s = m.Memory(step, {z.heads}, z.head, z.head);
            const Tensor kept = ByHead(in[3]) * s.previous();
            const Tensor next =
                kept + m.Outer(in[1], Unsqueeze(in[4], 2) * (in[2] - m.Read(in[1], kept)));
            s.Update(next);
            return m.Read(in[0], next);
          },
          z.Finish(p, [](const Tensor& gate) { return gate; })};
}

Cell GlaCell(const Parameters& p, const Sizes& z) {
  const Linear into(p / "into", z.width, 4 * z.width, {.bias = false});
  const Linear narrow(p / "forget" / 0, z.width, 16, {.bias = false});
  const Linear forget(p / "forget" / 1, 16, z.width);
  return {[=](const Tensor& x) {
            const Tensors g = Split(into(x), 4);
            return Tensors{z.Heads(g[0] * (1 / std::sqrt(z.head))), z.Heads(g[1]), z.Heads(g[2]),
                           z.Heads(Exp(LogSigmoid(forget(narrow(x))) * (1.0 / 16))), g[3]};
          },
          4,
          [z, m = z.matrix](Step& step, const Tensors& in) {
            const StepMemory s = m.Memory(step, {z.heads}, z.head, z.head);
            const Tensor next = m.ByKey(in[3]) * s.previous() + m.Outer(in[1], in[2]);
            s.Update(next);
            return m.Read(in[0], next);
          },
          z.Finish(p, Silu)};
}

Cell MlstmCell(const Parameters& p, const Sizes& z) {
  const Linear into(p / "into", z.width, 4 * z.width, {.bias = false});
  const Linear write(p / "write", z.width, z.heads);
  const Linear forget(p / "forget", z.width, z.heads);
  return {[=](const Tensor& x) {
            const Tensors g = Split(into(x), 4);
            return Tensors{z.Heads(g[0]),
                           z.Heads(g[1] * (1 / std::sqrt(z.head))),
                           z.Heads(g[2]),
                           write(x),
                           LogSigmoid(forget(x) + 3),
                           g[3]};
          },
          5,
          [z, m = z.matrix](Step& step, const Tensors& in) {
            const StepMemory c = m.Memory(step, {z.heads}, z.head, z.head);
            const StepMemory n = step.Memory({z.heads, z.head});
            const StepMemory scale = step.Memory(z.heads);
            const Tensor log_kept = in[4] + scale.previous();
            const Tensor most = Maximum(log_kept, in[3]);
            const Tensor f = Exp(log_kept - most);
            const Tensor key = Unsqueeze(Exp(in[3] - most), 2) * in[1];
            const Tensor next = ByHead(f) * c.previous() + m.Outer(key, in[2]);
            const Tensor total = Unsqueeze(f, 2) * n.previous() + key;
            c.Update(next);
            n.Update(total);
            scale.Update(most);
            return m.Read(in[0], next) /
                   Unsqueeze(Maximum(Abs(Sum(in[0] * total, -1)), Exp(-most)), 2);
          },
          z.Finish(p, Sigmoid)};
}

Cell MinGruCell(const Parameters& p, const Sizes& z) {
  const Linear into(p / "into", z.width, 2 * z.width);
  const Linear out(p / "out", z.width, z.width, {.bias = false});
  return {[=](const Tensor& x) {
            const Tensors g = Split(into(x), 2);
            const Tensor gate = Sigmoid(g[0]);
            return Tensors{1 - gate, gate * g[1]};
          },
          2,
          [z](Step& step, const Tensors& in) {
            const StepMemory h = step.Memory(z.width);
            const Tensor next = in[0] * h.previous() + in[1];
            h.Update(next);
            return next;
          },
          [=](const Tensor& y, const Tensors& /*in*/) { return out(y); }};
}

const std::map<std::string, Cell (*)(const Parameters&, const Sizes&)> kCells = {
    {"mamba", MambaCell},
    {"delta", DeltaCell},
    {"gla", GlaCell},
    {"mlstm", MlstmCell},
    {"mingru", MinGruCell}};

Tensor Recur(const Cell& cell, const Tensors& in) {
  const auto function = [&](Step& step) {
    Tensors now;
    for (size_t i = 0; i < cell.inputs; ++i) now.push_back(step.Input(in[i]));
    step.Output(cell.recur(step, now));
  };
  return DynamicRnn(in[0].lod(), function).outputs[0];
}

}  // namespace

bool IsCell(const std::string& name) { return kCells.contains(name); }

Workload MakeCell(const std::string& name, const CellSettings& settings) {
  if (settings.head < 1 || settings.head > 128) throw Error("--head must be between 1 and 128");
  Workload workload = {.trains = !settings.infer, .updates = false};
  const Sizes sizes(settings);
  const Cell cell = kCells.at(name)(workload.parameters, sizes);
  std::vector<int64_t> lengths = {settings.length};
  if (settings.length == 0) {
    lengths.clear();
    for (int64_t i = 0; i < 16; ++i) lengths.push_back(64 + i * 128 / 15);
  }
  const LoD lod = LoD::FromLengths({lengths});
  workload.tokens = lod.rows();
  for (const Parameter& parameter : workload.parameters.All()) {
    if (settings.step != "alone" && parameter.shape().rank() == 2)
      workload.forward_flops += 2 * static_cast<double>(lod.rows() * parameter.shape().elements());
  }

  // Inputs that take a gradient, as those of a layer in a stack do.
  const auto leaf = [lod](const Tensor& x) {
    return [lod, held = Parameter("input", x)] { return held.value().WithLoD(lod); };
  };
  const auto x = leaf(init::Normal()({lod.rows(), sizes.width}, DType::kFloat32, Random(1)));
  const auto loss = [infer = settings.infer](const Tensor& y) { return infer ? y : Mean(y * y); };
  if (settings.step == "layer") {
    workload.batches.emplace_back([=] {
      const auto function = [&](Step& step) {
        const Tensors in = cell.before(step.Input(x()));
        step.Output(cell.after(cell.recur(step, in), in));
      };
      return loss(DynamicRnn(lod, function).outputs[0]);
    });
  } else if (settings.step == "recurrence") {
    workload.batches.emplace_back([=] {
      const Tensors in = cell.before(x());
      return loss(cell.after(Recur(cell, in), in));
    });
  } else if (settings.step == "alone") {
    std::vector<std::function<Tensor()>> leaves;
    for (const Tensor& input : cell.before(x())) leaves.emplace_back(leaf(input));
    workload.batches.emplace_back([=, infer = settings.infer] {
      Tensors in;
      for (const auto& input : leaves) in.push_back(input());
      return infer ? Recur(cell, in) : Sum(Recur(cell, in));
    });
  } else {
    throw Error("--step must be layer, recurrence or alone");
  }
  return workload;
}

}  // namespace lode::benchmarks
