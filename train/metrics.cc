#include "lode/train/metrics.h"

#include <algorithm>
#include <vector>

#include "lode/ops/tag_rules.h"

namespace lode {
namespace {

using internal::SpanTag;

double Percent(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
}

struct Span {
  size_t first;
  size_t last;
  std::string_view type;
  auto operator<=>(const Span&) const = default;
};

std::vector<Span> SpansOf(absl::Span<const std::string> tags) {
  std::vector<Span> spans;
  SpanTag before;
  for (size_t i = 0; i < tags.size(); ++i) {
    const SpanTag tag = internal::ParseSpanTag(tags[i]).value_or(SpanTag{});
    if (tag.Continues(before)) {
      spans.back().last = i;
    } else if (tag.role != 'O') {
      spans.push_back({i, i, tag.type});
    }
    before = tag;
  }
  return spans;
}

}  // namespace

double Accuracy(const Tensor& predicted, const Tensor& gold) {
  internal::Require(predicted.dtype() == DType::kInt64 && gold.dtype() == DType::kInt64 &&
                        predicted.shape() == gold.shape(),
                    "Accuracy", "needs int64 labels of one shape, but predicted is ",
                    predicted.dtype(), ' ', predicted.shape(), " and gold is ", gold.dtype(), ' ',
                    gold.shape());
  const absl::Span<const int64_t> a = predicted.data<int64_t>();
  const absl::Span<const int64_t> b = gold.data<int64_t>();
  int64_t right = 0;
  for (size_t i = 0; i < a.size(); ++i) right += a[i] == b[i] ? 1 : 0;
  return Percent(right, gold.size());
}

void TagScore::Add(absl::Span<const std::string> predicted, absl::Span<const std::string> gold) {
  internal::Require(predicted.size() == gold.size(), "TagScore", "there are ", predicted.size(),
                    " predicted tags for ", gold.size(), " gold ones");
  words += std::ssize(gold);
  for (size_t i = 0; i < gold.size(); ++i) {
    right_words += predicted[i] == gold[i] ? 1 : 0;
    span_words += internal::ParseSpanTag(gold[i]) ? 1 : 0;
  }
  const std::vector<Span> wanted = SpansOf(gold);
  gold_spans += std::ssize(wanted);
  for (const Span& span : SpansOf(predicted)) {
    ++predicted_spans;
    right_spans += std::binary_search(wanted.begin(), wanted.end(), span) ? 1 : 0;
  }
}

double TagScore::accuracy() const { return Percent(right_words, words); }
double TagScore::precision() const { return Percent(right_spans, predicted_spans); }
double TagScore::recall() const { return Percent(right_spans, gold_spans); }
double TagScore::f1() const { return Percent(2 * right_spans, gold_spans + predicted_spans); }

}  // namespace lode
