#include "lode/rnn/decoding/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "lode/framework/threads.h"

namespace lode::internal {

Search::Search(std::string_view who, int64_t sources, const DecodeOptions& options,
               const BeamOptions& beam)
    : who_(who),
      options_(options),
      beam_(beam),
      by_source_(sources),
      live_(sources),
      sources_(sources) {
  std::iota(sources_.begin(), sources_.end(), 0);
}

Hypotheses Search::Run(Decoder& decoder, Propose propose) {
  std::vector<int64_t> starts;
  std::vector<Candidates> proposed(live_.size());
  for (; !live_.empty() && length_ < options_.max_length; ++length_) {
    if (length_ > 0) decoder.Continue(sources_, parents_, tokens_);
    const View<const double> next = decoder.Predict();
    starts.clear();
    for (int64_t i = 0; i < next.rows; ++i) {
      // A softmax spreads a NaN over its row.
      Require(!std::isnan(next[i][0]), who_, "the logits for source ", sources_[i],
              " hold a NaN, or allow no token");
      if (i == 0 || sources_[i] != sources_[i - 1]) starts.push_back(i);
    }
    const int64_t count = std::ssize(starts);
    starts.push_back(next.rows);
    ParallelForEach(count, 4 * next.size() / count, [&](int64_t i) {
      proposed[i].clear();
      propose(*this, next, starts[i], starts[i + 1], proposed[i]);
    });
    next_live_.clear();
    for (std::vector<int64_t>* list : {&next_sources_, &parents_, &tokens_}) list->clear();
    for (int64_t i = 0; i < count; ++i) Advance(sources_[starts[i]], proposed[i]);
    std::swap(live_, next_live_);
    std::swap(sources_, next_sources_);
  }
  for (size_t i = 0; i < live_.size(); ++i) Finish(sources_[i], live_[i], length_);

  std::vector<std::vector<std::vector<int64_t>>> tokens(by_source_.size());
  std::vector<std::vector<double>> scores(by_source_.size());
  for (int64_t source = 0; source < std::ssize(by_source_); ++source) {
    Tell(source, {});
    for (const Hypothesis& hypothesis : by_source_[source].finished) {
      tokens[source].push_back(Tokens(-1, hypothesis.last));
      scores[source].push_back(hypothesis.score);
    }
  }
  return {Ragged<int64_t>(tokens), Ragged<double>(scores)};
}

double Search::Penalised(double log_probability, int64_t length) const {
  return log_probability / std::pow(std::max<int64_t>(length, 1), beam_.length_penalty);
}

void Search::Finish(int64_t source, Hypothesis hypothesis, int64_t length) {
  hypothesis.score = Penalised(hypothesis.score, length);
  std::vector<Hypothesis>& best = by_source_[source].finished;
  best.insert(std::ranges::upper_bound(best, hypothesis.score, std::greater(), &Hypothesis::score),
              hypothesis);
  if (std::ssize(best) > beam_.n_best) best.pop_back();
}

// Whether a hypothesis could still end among its source's best: its log-probability only falls.
bool Search::HasHope(int64_t source, double log_probability) const {
  const std::vector<Hypothesis>& best = by_source_[source].finished;
  const int64_t kindest = beam_.length_penalty > 0 ? options_.max_length : length_ + 1;
  return std::ssize(best) < beam_.n_best || Penalised(log_probability, kindest) > best.back().score;
}

void Search::Advance(int64_t source, const Candidates& candidates) {
  const size_t first = next_live_.size();
  for (const auto& [log_probability, parent, token] : candidates) {
    if (std::cmp_equal(next_live_.size() - first, beam_.width)) break;
    const Hypothesis& before = live_[parent];
    if (token == options_.end) {
      Finish(source, {log_probability, before.last, before.untold}, length_ + 1);
    } else if (HasHope(source, log_probability)) {
      const int64_t link = std::ssize(links_);
      next_live_.push_back({log_probability, link, before.untold < 0 ? link : before.untold});
      links_.push_back({token, before.last});
      next_sources_.push_back(source);
      parents_.push_back(parent);
      tokens_.push_back(token);
    }
  }
  const absl::Span<Hypothesis> own = absl::MakeSpan(next_live_).subspan(first);
  if (Tell(source, own)) return;
  for (const Hypothesis& hypothesis : own) Finish(source, hypothesis, length_ + 1);
  next_live_.resize(first);
  for (std::vector<int64_t>* list : {&next_sources_, &parents_, &tokens_}) list->resize(first);
}

bool Search::Tell(int64_t source, absl::Span<Hypothesis> live) {
  Source& own = by_source_[source];
  if (!options_.on_token || own.stopped || (live.empty() && own.finished.empty())) return true;
  Hypothesis& best = own.finished.empty() ? live[0] : own.finished[0];
  // Rivals may stay apart for long, so their links are walked only when there is a token to tell.
  const auto agrees = [&](const Hypothesis& other) { return other.untold == best.untold; };
  if (best.untold < 0 || !std::ranges::all_of(live, agrees)) return true;
  int64_t shared = best.last;
  for (const Hypothesis& hypothesis : live) {
    // A link comes after the one before it.
    for (int64_t other = hypothesis.last; other != shared;) {
      int64_t& later = other > shared ? other : shared;
      later = links_[later].before;
    }
  }
  const auto move_on = [&](Hypothesis& hypothesis) {
    hypothesis.untold = -1;
    for (int64_t link = hypothesis.last; link != shared; link = links_[link].before)
      hypothesis.untold = link;
  };
  move_on(best);
  std::ranges::for_each(live, move_on);
  for (const int64_t token : Tokens(std::exchange(own.told, shared), shared))
    own.stopped = own.stopped || !options_.on_token(source, token);
  return !own.stopped;
}

std::vector<int64_t> Search::Tokens(int64_t after, int64_t last) const {
  std::vector<int64_t> tokens;
  for (; last > after; last = links_[last].before) tokens.push_back(links_[last].token);
  std::ranges::reverse(tokens);
  return tokens;
}

}  // namespace lode::internal
