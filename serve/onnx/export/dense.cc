#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

#include "lode/ops/matmul.h"
#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {
namespace {

Writer Same(const char* op) {
  return [op](const Use& u) { return u.g(op, u.in); };
}

Writer AlongAxis(const char* op) {
  return [op](const Use& u) { return u.g(op, u.in, {{"axis", u.axis()}}); };
}

Writer Comparison(const char* op) {
  return [op](const Use& u) { return u.g.Cast(u.g(op, u.in), DType::kInt64); };
}

Name Scaled(const Use& u, const Name& x, double factor) {
  return u.g("Mul", {x, u.Number(factor)});
}

// x (1 + gate) / 2.
Name Gated(const Use& u, const Name& gate) {
  return u.g("Mul", {Scaled(u, u.in[0], 0.5), u.g("Add", {gate, u.Number(1)})});
}

Name Gelu(const Use& u) {
  return Gated(u, u.g("Erf", {Scaled(u, u.in[0], 1 / std::numbers::sqrt2)}));
}

Name GeluTanh(const Use& u) {
  const Name& x = u.in[0];
  const Name cubic = u.g("Add", {x, Scaled(u, u.g("Mul", {x, u.g("Mul", {x, x})}), 0.044715)});
  return Gated(u, u.g("Tanh", {Scaled(u, cubic, std::sqrt(2 / std::numbers::pi))}));
}

Name AddProduct(const Use& u) {
  const Builder& g = u.g;
  const Name product = Scaled(u, g("Mul", {u.in[1], u.in[2]}), u.Get<double>("alpha"));
  const auto beta = u.Get<double>("beta");
  if (beta == 0) return g("Expand", {product, g("Shape", {u.in[0]})});
  return g("Add", {Scaled(u, u.in[0], beta), product});
}

Name PlusBias(const Use& u, const Name& y, size_t bias = 2) {
  return bias < u.in.size() ? u.g("Add", {y, u.in[bias]}) : y;
}

// The planner's form may take only some of the weights.
Name Product(const Use& u) {
  const Builder& g = u.g;
  const ProductForm& form = *AsProduct(u.node.op);
  Name weight = form.transposed ? g.Transpose(u.in[1], {1, 0}) : u.in[1];
  if (form.offset >= 0)
    weight =
        g.Slice(weight, g.Vector({form.offset}), g.Vector({form.offset + u.type(0).shape.back()}));
  if (u.result().dtype == DType::kFloat32) return PlusBias(u, g("MatMul", {u.in[0], weight}));
  const Name rows = g("Flatten", {u.in[0]}, {{"axis", u.rank() - 1}});
  return PlusBias(u, g.Reshape(g("Gemm", {rows, weight}), u.result().shape.With(0, -1)));
}

// A runtime's own is 0 from about -18 down, and imprecise long before. In float64 ONNX Runtime
// fuses it into an operator that it lacks.
Name Logistic(const Use& u) {
  const Builder& g = u.g;
  if (!u.magnified && u.result().dtype == DType::kFloat32) return g("Sigmoid", u.in);
  const Name small = g("Exp", {g("Neg", {g("Abs", u.in)})});
  const Name above = g("Where", {g("Less", {u.in[0], u.Number(0)}), small, u.Number(1)});
  return g("Div", {above, g("Add", {small, u.Number(1)})});
}

Writer Reduction(const std::string& op) {
  return [op](const Use& u) {
    const Builder& g = u.g;
    const bool whole = !u.Find("axis");
    if (whole) {
      const Name flat = g.Reshape(u.in[0], {-1});
      const Name sum = g("ReduceSum", {flat}, {{"keepdims", 0}});
      if (op == "ReduceSum") return sum;
      const Name count = g("Max", {g.Squeeze(g.Size(flat), 0), g.Scalar(1)});
      return g("Div", {sum, g.Cast(count, u.result().dtype)});
    }
    const Name x = op == "ReduceLogSumExp" ? u.in[0] : OrZeros(u, u.axis());
    Attributes attributes = {{"keepdims", u.Get<bool>("keep_axis") ? 1 : 0}};
    if (op == "ReduceSum") return g(op, {x, g.Vector({u.axis()})}, attributes);
    if (op.starts_with("Arg")) {
      attributes["axis"] = u.axis();
    } else {
      attributes["axes"] = Sizes{u.axis()};
    }
    if (op.starts_with("Arg"))
      return g(op, {NanAsInfinity(u, x, op == "ArgMax" ? 1 : -1)}, attributes);
    const auto by = [&](const std::string& name) {
      return [&, name](const Name& all) { return g(name, {all}, attributes); };
    };
    return op == "ReduceMean" ? by(op)(x) : KeepingNan(u, x, by(op), by("ReduceMax"));
  };
}

// `x` with a unit mean square over its last `count` axes, and first, if `centred`, with mean 0.
Name Normalized(const Use& u, Name x, int rank, int count, bool centred) {
  const Builder& g = u.g;
  Sizes axes(count);
  std::iota(axes.begin(), axes.end(), rank - count);
  if (centred) x = g("Sub", {x, g("ReduceMean", {x}, {{"axes", axes}})});
  const Name square = g("ReduceMean", {g("Mul", {x, x})}, {{"axes", axes}});
  return g("Div", {x, g("Sqrt", {g("Add", {square, u.Number(u.Get<double>("epsilon"))})})});
}

Writer Norm(bool centred) {
  return [centred](const Use& u) {
    const Name y = Normalized(u, u.in[0], u.rank(), u.in.size() > 1 ? u.rank(1) : 1, centred);
    return u.Get<bool>("has_gain") ? PlusBias(u, u.g("Mul", {y, u.in[1]})) : PlusBias(u, y, 1);
  };
}

Name GroupNorm(const Use& u) {
  const Builder& g = u.g;
  const Shape& shape = u.type(0).shape;
  const int64_t groups = u.Get("groups");
  const Name grouped = g.Reshape(u.in[0], {-1, groups, shape.cols() / groups});
  Name y = g.Reshape(Normalized(u, grouped, 3, 1, true), shape.With(0, -1));
  Sizes by_channel(u.rank() - 1, 1);
  by_channel[0] = shape[1];
  for (size_t i = 1; i < u.in.size(); ++i) {
    const bool gain = i == 1 && u.Get<bool>("has_gain");
    y = g(gain ? "Mul" : "Add", {y, g.Reshape(u.in[i], by_channel)});
  }
  return y;
}

Name Length(const Use& u, int64_t keep) {
  return u.g("ReduceL2", {u.in[0]}, {{"axes", Sizes{u.rank() - 1}}, {"keepdims", keep}});
}

Name UnitNormalize(const Use& u) {
  const Name length = Length(u, 1);
  const Name zero = u.g("Equal", {length, u.Number(0)});
  return u.g("Div", {u.in[0], u.g("Where", {zero, u.Number(1), length})});
}

Name Concat(const Use& u) {
  u.Needs(u.axis() > 0 || u.result().lod.levels() == 0,
          " along axis 0, which makes several sequences; see SequenceConcat");
  return u.g("Concat", u.in, {{"axis", u.axis()}});
}

Name Stack(const Use& u) {
  Names slabs = u.in;
  for (Name& slab : slabs) slab = u.g.Unsqueeze(slab, u.Get("axis"));
  return u.g("Concat", slabs, {{"axis", u.Get("axis")}});
}

Name Stepped(const Use& u, int64_t begin, int64_t end, int64_t step) {
  const Builder& g = u.g;
  return g("Slice",
           {u.in[0], g.Vector({begin}), g.Vector({end}), g.Vector({u.axis()}), g.Vector({step})});
}

Name Slice(const Use& u) {
  constexpr int64_t kMostGates = 8;
  const int64_t whole = u.type(0).shape[static_cast<int>(u.axis())];
  const int64_t size = u.Get("end") - u.Get("begin");
  const bool is_part =
      size > 0 && u.Get("begin") >= 0 && whole % size == 0 && u.Get("begin") % size == 0;
  if (is_part && !u.Find("step") && whole > size && whole <= kMostGates * size)
    return u.g.Part(u.in[0], u.axis(), whole / size, size, u.Get("begin") / size);
  return Stepped(u, u.Get("begin"), u.Get("end"), u.Find("step").value_or(1));
}

Name Flip(const Use& u) { return Stepped(u, -1, std::numeric_limits<int64_t>::min(), -1); }

Name Split(const Use& u) {
  const Builder& g = u.g;
  const Name size = g("Div", {g.Size(u.in[0], u.axis()), g.Vector({u.Get("parts")})});
  const Name begin = g("Mul", {size, g.Vector({u.Get("part")})});
  return g.Slice(u.in[0], begin, g("Add", {begin, size}), u.axis());
}

Name Gather(const Use& u) {
  if (!u.Get<bool>("or_zero")) return u.g("Gather", u.in);
  // The index -1 counts from the end.
  const Name zeros = u.g.Repeat(u.Number(0), u.g.Vector({1}), u.type(0).shape);
  return u.g("Gather", {u.g("Concat", {u.in[0], zeros}, {{"axis", 0}}), u.in[1]});
}

Name Ranked(const Use& u, const Name& count, bool largest) {
  const Names results = {u.g.Fresh("values"), u.g.Fresh("indices")};
  u.g.Node("TopK", {NanAsInfinity(u, u.in[0], 1), count}, results,
           {{"axis", u.axis()}, {"largest", largest ? 1 : 0}});
  return results[1];
}

Name TopK(const Use& u) { return Ranked(u, u.g.Vector({u.Get("count")}), u.Get<bool>("largest")); }

Name Sort(const Use& u) {
  return Ranked(u, u.g.Size(u.in[0], u.axis()), u.Get<bool>("descending"));
}

Writer WithAlpha(const char* op) {
  return [op](const Use& u) {
    return u.g(op, u.in, {{"alpha", static_cast<float>(u.Get<double>("parameter"))}});
  };
}

Name OneHot(const Use& u) {
  const Builder& g = u.g;
  const Name hot = g("Equal", {g.Unsqueeze(u.in[0], -1), g.Range(g.Vector({u.Get("classes")}))});
  return g.Cast(hot, u.result().dtype);
}

}  // namespace

Name OrZeros(const Use& u, int64_t axis, int i) {
  if (u.type(i).shape[static_cast<int>(axis)] > 0) return u.in[i];
  return u.g.OrZeros(u.in[i], u.rank(i), axis);
}

Name KeepingNan(const Use& u, const Name& x, const std::function<Name(const Name&)>& extreme,
                const std::function<Name(const Name&)>& largest) {
  const Builder& g = u.g;
  if (!IsFloat(u.result().dtype)) return extreme(x);
  const Name found = largest(g.Cast(g("IsNaN", {x}), u.result().dtype));
  return g("Where", {g("Greater", {found, u.Number(0)}), u.Number(NAN), extreme(x)});
}

Name NanAsInfinity(const Use& u, const Name& x, double sign) {
  const DType dtype = u.type(0).dtype;
  return IsFloat(dtype) ? u.g("Where", {u.g("IsNaN", {x}), u.g.Scalar(sign * INFINITY, dtype), x})
                        : x;
}

Writer NeverEmpty(Writer writer) {
  return [writer = std::move(writer)](const Use& u) {
    Use padded = u;
    Name first;
    for (int i = 0; i < std::ssize(u.in); ++i) {
      if (u.type(i).lod.levels() == 0) continue;
      padded.in[i] = OrZeros(u, 0, i);
      if (first.empty()) first = u.in[i];
    }
    const Name y = writer(padded);
    return u.result().lod.levels() == 0 ? y : u.g.Slice(y, u.g.Vector({0}), u.g.Size(first));
  };
}

Writers DenseWriters() {
  Writers writers = {
      {"Subtract", Same("Sub")},
      {"Multiply", Same("Mul")},
      {"Divide", Same("Div")},
      {"Maximum", Same("Max")},
      {"Minimum", Same("Min")},
      {"Detach", Same("Identity")},
      {"WithPrecision", [](const Use& u) { return u.in[0]; }},
      {"AddProduct", AddProduct},
      {"Gelu", Gelu},
      {"GeluTanh", GeluTanh},
      {"Sigmoid", Logistic},
      {"Silu", [](const Use& u) { return u.g("Mul", {u.in[0], Logistic(u)}); }},
      {"LogSigmoid",
       [](const Use& u) { return u.g("Neg", {u.g("Softplus", {u.g("Neg", u.in)})}); }},
      {"LeakyRelu", WithAlpha("LeakyRelu")},
      {"Elu", WithAlpha("Elu")},
      {"Equal", Comparison("Equal")},
      {"Less", Comparison("Less")},
      {"LessEqual", Comparison("LessOrEqual")},
      {"Greater", Comparison("Greater")},
      {"GreaterEqual", Comparison("GreaterOrEqual")},
      {"NotEqual",
       [](const Use& u) { return u.g.Cast(u.g("Not", {u.g("Equal", u.in)}), DType::kInt64); }},
      {"Where",
       [](const Use& u) {
         return u.g("Where", {u.g("Equal", {u.in[0], u.g.Scalar(0)}), u.in[2], u.in[1]});
       }},
      {"Cast", [](const Use& u) { return u.g.Cast(u.in[0], u.result().dtype); }},

      {"MatMul", Product},
      {"Affine", Product},
      {"BatchMatMul", NeverEmpty(Same("MatMul"))},
      {"Einsum", WriteEinsum},
      {"ConvolveWindows",
       [](const Use& u) {
         const Name terms = u.g("Mul", {u.in[0], u.in[1]});
         return PlusBias(u, u.g("ReduceSum", {terms, u.g.Vector({1})}, {{"keepdims", 0}}));
       }},
      {"Sum", Reduction("ReduceSum")},
      {"Mean", Reduction("ReduceMean")},
      {"Max", Reduction("ReduceMax")},
      {"Min", Reduction("ReduceMin")},
      {"LogSumExp", Reduction("ReduceLogSumExp")},
      {"Argmax", Reduction("ArgMax")},
      {"Argmin", Reduction("ArgMin")},
      {"TopK", NeverEmpty(TopK)},
      {"Sort", NeverEmpty(Sort)},
      {"CumulativeSum",
       [](const Use& u) { return u.g("CumSum", {u.in[0], u.g.Scalar(u.axis())}); }},
      {"Softmax", AlongAxis("Softmax")},
      {"LogSoftmax", AlongAxis("LogSoftmax")},
      {"LayerNorm", Norm(true)},
      {"RmsNorm", Norm(false)},
      {"GroupNorm", GroupNorm},
      {"EuclideanNorm", [](const Use& u) { return Length(u, 0); }},
      {"UnitNormalize", UnitNormalize},

      {"Concat", Concat},
      {"Stack", Stack},
      {"Slice", Slice},
      {"Flip", Flip},
      {"Split", Split},
      {"Reshape", [](const Use& u) { return u.g.Reshape(u.in[0], u.Get<Sizes>("shape")); }},
      {"Unsqueeze", [](const Use& u) { return u.g.Unsqueeze(u.in[0], u.Get("axis")); }},
      {"Squeeze", [](const Use& u) { return u.g.Squeeze(u.in[0], u.axis()); }},
      {"Permute", [](const Use& u) { return u.g.Transpose(u.in[0], u.Get<Sizes>("axes")); }},
      {"RepeatRow",
       [](const Use& u) { return u.g.Repeat(u.in[1], u.g.Size(u.in[0]), u.type(1).shape); }},
      {"Gather", Gather},
      {"Lookup", Same("Gather")},
      {"GatherAlong",
       [](const Use& u) {
         return AlongAxis(u.Get<bool>("shared") ? "Gather" : "GatherElements")(u);
       }},
      {"OneHot", OneHot},
  };
  for (const char* op : {"Abs", "Add", "Cos", "Erf", "Exp", "Floor", "Log", "Pow", "Relu", "Round",
                         "Sign", "Sin", "Softplus", "Sqrt", "Tanh"}) {
    writers[op] = Same(op);
  }
  return writers;
}

}  // namespace lode::internal::onnx_export
