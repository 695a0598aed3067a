#include "lode/autograd/recording.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "lode/autograd/reads.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/mutex.h"

namespace lode::internal {
namespace {

thread_local RecordOn* innermost_recorder = nullptr;

// The recordings that are open anywhere in the process. The set exists only while there are some,
// so a static tape may outlive everything else.
constinit Mutex live_mutex;
constinit std::set<uint64_t>* live_recordings = nullptr;

void TellLoops() { ThreadState::Current().recording = Recording::Active() != nullptr; }

// The slot of a saved tensor, or -1 if it takes no gradient.
int SavedSlot(const Tensor& saved) {
  const Origin& origin = Access::OriginOf(saved);
  return origin.kind == Origin::kRecorded ? origin.slot : -1;
}

}  // namespace

RecordOn::RecordOn(Recording* recording, bool paused)
    : recording_(recording),
      paused_(recording == nullptr && paused),
      outer_(std::exchange(innermost_recorder, this)) {
  TellLoops();
}

RecordOn::~RecordOn() {
  RecordOn** link = &innermost_recorder;  // A tape on the heap may end before a scope inside it.
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
  TellLoops();
}

bool RecordOn::InsideTape() {
  const RecordOn* scope = innermost_recorder;
  while (scope != nullptr && scope->recording_ == nullptr) scope = scope->outer_;
  return scope != nullptr;
}

Recording::Recording(const TapeOptions& options, Recording* parent)
    : options_(options), parent_(parent) {
  const std::lock_guard lock(live_mutex);
  if (live_recordings == nullptr) live_recordings = new std::set<uint64_t>;
  live_recordings->insert(id_);
}

Recording::~Recording() { Close(); }

void Recording::Close() {
  if (std::exchange(closed_, true)) return;
  entries_.clear();
  saved_.clear();
  gradients_.clear();
  TellLoops();
  const std::lock_guard lock(live_mutex);
  live_recordings->erase(id_);
  if (live_recordings->empty()) delete std::exchange(live_recordings, nullptr);
}

Recording* Recording::Active() {
  Recording* recording = innermost_recorder != nullptr ? innermost_recorder->recording_ : nullptr;
  return recording != nullptr && !recording->closed_ ? recording : nullptr;
}

bool Recording::Tracks(const Tensor& tensor, std::string_view who) {
  const Recording* active = Active();
  if (active != nullptr && active->Reaches(tensor)) return true;
  const Origin& origin = Access::OriginOf(tensor);
  if (origin.kind == Origin::kParameter && innermost_recorder == nullptr) {
    Require(!ThreadState::Current().helps_recording, who,
            "it runs in a ParallelFor, on a thread that the tape does not see, so a parameter's "
            "gradient would be lost; use Fork");
  }
  const bool paused = innermost_recorder != nullptr && innermost_recorder->paused_;
  if (origin.kind != Origin::kRecorded || paused) return false;
  const std::lock_guard lock(live_mutex);
  Require(live_recordings == nullptr || !live_recordings->contains(origin.owner), who,
          "an operand belongs to a tape that is live on another thread, or to a branch of a Fork, "
          "so its gradient would be lost; Detach it, or use Fork and return it from the branch");
  return false;
}

bool Recording::Made(const Tensor& tensor) const {
  const Origin& origin = Access::OriginOf(tensor);
  return origin.kind == Origin::kRecorded && origin.owner == id_;
}

bool Recording::Reaches(const Tensor& tensor) const {
  for (const Recording* recording = this; recording != nullptr; recording = recording->parent_) {
    if (recording->Made(tensor)) return true;
  }
  return Access::OriginOf(tensor).kind == Origin::kParameter;
}

int Recording::NewSlot() {
  gradients_.emplace_back();
  return static_cast<int>(gradients_.size()) - 1;
}

void Recording::AddLeaf(const Tensor& tensor, int slot) {
  const Origin& origin = Access::OriginOf(tensor);
  leaves_.push_back({Access::Hollow(Access::Type(tensor), origin), slot});
  absl::Cleanup undo = [&] { leaves_.pop_back(); };
  leaf_slots_.emplace(LeafKey{origin.owner, origin.slot}, slot);
  std::move(undo).Cancel();
}

int Recording::SlotOf(const Tensor& tensor) {
  const Origin& origin = Access::OriginOf(tensor);
  if (Made(tensor)) return origin.slot;
  const auto known = leaf_slots_.find({origin.owner, origin.slot});
  if (known != leaf_slots_.end()) return known->second;
  AddLeaf(tensor, NewSlot());
  return leaves_.back().slot;
}

Tensor Recording::Watch(Tensor tensor) {
  Access::SetOrigin(tensor, {id_, NewSlot(), Origin::kRecorded});
  return tensor;
}

void Recording::Keep(const Tensor& tensor) {
  const int slot = Access::OriginOf(tensor).slot;
  if (!leaf_slots_.contains({id_, slot})) AddLeaf(tensor, slot);
}

void Recording::Save(const Tensor& tensor, bool with_values, bool with_gradient) {
  const Origin origin = with_gradient ? Origin{id_, SlotOf(tensor), Origin::kRecorded} : Origin{};
  if (with_values) {
    Access::SetOrigin(saved_.emplace_back(tensor), origin);
  } else {
    saved_.push_back(Access::Hollow(Access::Type(tensor), origin));
  }
}

void Recording::SaveOutput(Tensor& tensor, bool with_values, bool with_gradient) {
  with_gradient = with_gradient && IsFloat(tensor.dtype());
  if (with_gradient) Access::SetOrigin(tensor, {id_, NewSlot(), Origin::kRecorded});
  Save(tensor, with_values, with_gradient);
}

template <class SaveOperands>
void Recording::Append(Entry entry, Operands lined_up, const SaveOperands& save) {
  absl::Cleanup undo = [this, saved = saved_.size(), placed = whereabouts_.size()] {
    saved_.resize(saved);
    whereabouts_.resize(placed);
  };
  save();
  if (options_.check_finite) whereabouts_.push_back({place_, lined_up});
  entries_.push_back(std::move(entry));
  std::move(undo).Cancel();
}

void Recording::Record(Op op, const Verdict& verdict, absl::Span<const Tensor> inputs,
                       absl::Span<Tensor> outputs) {
  const OpTraits& traits = op.traits();
  const int input_count = static_cast<int>(inputs.size());
  const int output_count = static_cast<int>(outputs.size());
  const auto takes = [&](int i) { return !traits.constant.Has(i) && Reaches(inputs[i]); };
  Operands read;
  for (int i = 0; i < input_count; ++i) {
    if (GradientReads(op, i, input_count, takes)) read.Add(i);
  }
  Append({std::move(op), nullptr, input_count, output_count, verdict.dtype}, verdict.lined_up, [&] {
    for (int i = 0; i < input_count; ++i) {
      Save(inputs[i], read.Has(i), takes(i));
    }
    for (int i = 0; i < output_count; ++i) {
      SaveOutput(outputs[i], traits.reads_outputs.Has(i), i < verdict.results);
    }
  });
}

void Recording::Record(std::unique_ptr<Block> block, absl::Span<const Tensor> inputs,
                       absl::Span<Tensor> outputs) {
  const int input_count = static_cast<int>(inputs.size());
  const int output_count = static_cast<int>(outputs.size());
  Append({{}, std::move(block), input_count, output_count, {}}, {}, [&] {
    for (const Tensor& input : inputs) Save(input, false, Reaches(input));
    for (Tensor& output : outputs) SaveOutput(output, false, true);
  });
}

Tensor Recording::TakeGradient(const Tensor& saved) {
  const int slot = SavedSlot(saved);
  if (slot < 0 || gradients_[slot].empty()) return {};
  Tensor gradient = gradients_[slot].TakeDense(Access::Type(saved));
  if (leaf_slots_.contains({id_, slot})) gradients_[slot].Add(Gradient{gradient});
  return gradient;
}

void Recording::RunBackward(const Entry& entry, const Tensor* saved, absl::Span<Tensor> gradients) {
  const int count = entry.inputs + entry.outputs;
  absl::InlinedVector<Operand, 10> operands(2 * static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) operands[i] = Operand::Of(saved[i]);
  for (int i = 0; i < entry.outputs; ++i) {
    if (gradients[i].defined()) operands[count + entry.inputs + i] = Operand::Of(gradients[i]);
  }
  for (int i = 0; i < entry.inputs; ++i) {
    const int slot = SavedSlot(saved[i]);
    if (slot < 0) continue;
    const bool twice =
        SharesGradient(entry.inputs, [&](int j) { return SavedSlot(saved[j]) == slot; });
    // Memory that has just been read is cheaper to write. A search for a fault needs both, though.
    const bool in_place = i == 0 && entry.op.traits().in_place && !twice &&
                          !options_.check_finite && gradients_[slot].empty() &&
                          Access::IsSoleOwner(gradients[0]) &&
                          ShapeOf(gradients[0]) == ShapeOf(saved[0]);
    const TensorType& type = Access::Type(saved[i]);
    operands[count + i] =
        in_place ? gradients_[slot].OpenOver(type, gradients[0])
                 : gradients_[slot].OpenFor(type, entry.op.traits().sparse.Has(i), twice);
  }
  const Call call{entry.op.name(), operands.data(), entry.inputs, entry.outputs};
  entry.op.Backward(entry.dtype, call);
  if (options_.check_finite) CheckBackward(call, whereabouts_.back());
}

void Recording::Unwind(size_t mark) {
  const FloatMode mode;
  const RecordOn pause(nullptr);
  Tensors gradients;
  while (entries_.size() > mark) {
    const Entry entry = std::move(entries_.back());
    entries_.pop_back();
    const size_t first = saved_.size() - entry.inputs - entry.outputs;
    const Tensor* outputs = &saved_[first] + entry.inputs;
    gradients.resize(entry.outputs);
    for (int i = 0; i < entry.outputs; ++i) gradients[i] = TakeGradient(outputs[i]);
    if (std::ranges::any_of(gradients, &Tensor::defined)) {
      if (entry.block) {
        entry.block->Backward(*this, absl::MakeSpan(gradients));
      } else {
        for (int i = 0; i < entry.outputs; ++i) {
          const bool unused = !gradients[i].defined() && SavedSlot(outputs[i]) >= 0;
          if (unused) gradients[i] = Access::Zeros(Access::Type(outputs[i]));
        }
        RunBackward(entry, &saved_[first], absl::MakeSpan(gradients));
      }
    }
    saved_.resize(first);
    if (options_.check_finite) whereabouts_.pop_back();
  }
}

void Recording::HandUp() {
  for (const Leaf& leaf : leaves_) {
    parent_->GradientOf(leaf.outer).Add(std::exchange(gradients_[leaf.slot], {}));
  }
}

Diagram Recording::Draw() const {
  Diagram diagram{{{"leaves"}, {"ops"}}};
  for (const Leaf& leaf : leaves_) {
    diagram.sections[0].lines.push_back({Made(leaf.outer) ? "watched" : "parameter",
                                         {},
                                         {leaf.slot},
                                         Describe(Access::Type(leaf.outer))});
  }
  const Tensor* saved = saved_.data();
  for (const Entry& entry : entries_) {
    Diagram::Line line{std::string(entry.block ? entry.block->name() : entry.op.name())};
    for (int i = 0; i < entry.inputs; ++i) line.inputs.push_back(SavedSlot(*saved++));
    line.note = Describe(Access::Type(*saved));
    for (int i = 0; i < entry.outputs; ++i, ++saved) {
      if (SavedSlot(*saved) >= 0) line.outputs.push_back(SavedSlot(*saved));
    }
    diagram.sections[1].lines.push_back(std::move(line));
  }
  return diagram;
}

}  // namespace lode::internal
