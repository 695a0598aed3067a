// The list of ops behind a tape.
#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lode/autograd/accumulator.h"
#include "lode/autograd/explanation.h"
#include "lode/autograd/finite.h"
#include "lode/autograd/tape.h"
#include "lode/framework/memory.h"
#include "lode/framework/op.h"

namespace lode::internal {

// An entry that stands for many ops, such as a whole loop, and does its own backward pass.
class Block {
 public:
  virtual ~Block() = default;
  virtual std::string_view name() const = 0;
  // Adds to `tape.GradientOf` each input. An output that the loss does not use has an undefined
  // gradient.
  virtual void Backward(Recording& tape, absl::Span<Tensor> output_gradients) = 0;
};

// Entries lie in a flat array, and the backward pass pops them, freeing what they saved.
//
// Work on another thread goes on a child recording, for which the parent's tensors are leaves, as
// parameters are. A block owns the child and hands its gradients up in a fixed order.
class Recording {
 public:
  // A value that was not made here.
  struct Leaf {
    Tensor outer;  // Its type, and the origin that its gradient is known by.
    int slot;
  };

  explicit Recording(const TapeOptions& options, Recording* parent = nullptr);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // The recording that this thread's ops go on, or null.
  static Recording* Active();
  // Whether `tensor` takes a gradient on the active recording. Throws in the name of `who` if it
  // belongs to a live recording that this thread cannot reach, since its gradient would be lost.
  static bool Tracks(const Tensor& tensor, std::string_view who);

  const TapeOptions& options() const { return options_; }
  const std::vector<Leaf>& leaves() const { return leaves_; }
  // The step that later ops are reported in.
  std::shared_ptr<const Place>& place() { return place_; }
  // Whether `tensor` was made or watched here.
  bool Made(const Tensor& tensor) const;
  // Whether it takes a gradient here.
  bool Reaches(const Tensor& tensor) const;

  // A new value that nothing made. Its gradient stays for the caller to take.
  Tensor Watch(Tensor tensor);
  // Makes a value of this recording a leaf too, whose gradient outlasts the backward pass.
  void Keep(const Tensor& tensor);
  // Notes an op or a block that has run, and gives its outputs their origins. If memory runs out,
  // the entries are as they were.
  void Record(Op op, const Verdict& verdict, absl::Span<const Tensor> inputs,
              absl::Span<Tensor> outputs);
  void Record(std::unique_ptr<Block> block, absl::Span<const Tensor> inputs,
              absl::Span<Tensor> outputs);

  // The gradient so far of a tensor that this reaches. Valid until the next value is added.
  Accumulator& GradientOf(const Tensor& tensor) { return gradients_[SlotOf(tensor)]; }
  // The number of entries; `Unwind` runs the backward pass of all after such a mark.
  size_t mark() const { return entries_.size(); }
  void Unwind(size_t mark = 0);
  // Adds the leaves' gradients to the parent's.
  void HandUp();
  // Ends the recording: its tensors are constants from now on.
  void Close();
  bool closed() const { return closed_; }

  Diagram Draw() const;

 private:
  struct Entry {
    Op op;
    std::unique_ptr<Block> block;  // In place of an op.
    int inputs;
    int outputs;
    DType dtype;
  };

  using LeafKey = std::pair<uint64_t, int>;  // An origin's owner and slot.
  // Abseil's would bring three libraries into liblode_c.so.
  struct LeafHash {
    size_t operator()(const LeafKey& key) const { return key.first * 1'000'003 + key.second; }
  };

  int NewSlot();
  void AddLeaf(const Tensor& tensor, int slot);
  int SlotOf(const Tensor& tensor);
  void Save(const Tensor& tensor, bool with_values, bool with_gradient);
  void SaveOutput(Tensor& tensor, bool with_values, bool with_gradient);
  template <class SaveOperands>
  void Append(Entry entry, Operands lined_up, const SaveOperands& save);
  Tensor TakeGradient(const Tensor& saved);
  void RunBackward(const Entry& entry, const Tensor* saved, absl::Span<Tensor> gradients);

  const uint64_t id_ = NewOwner();
  const TapeOptions options_;
  Recording* const parent_;
  bool closed_ = false;

  PoolVector<Entry> entries_;
  PoolVector<Tensor> saved_;  // Each entry's inputs, then its outputs.
  PoolVector<Accumulator> gradients_;
  std::vector<Leaf> leaves_;
  // Not Abseil's table, which is left corrupt if it cannot grow.
  std::unordered_map<LeafKey, int, LeafHash> leaf_slots_;

  std::shared_ptr<const Place> place_;
  std::vector<Whereabouts> whereabouts_;  // For each entry, if values are being checked.
};

// Makes this thread record on `recording` while it lives, or on nothing if that is null. While
// `paused`, it may use a live tape's tensors as constants.
class RecordOn {
 public:
  explicit RecordOn(Recording* recording, bool paused = true);
  ~RecordOn();
  RecordOn(const RecordOn&) = delete;
  RecordOn& operator=(const RecordOn&) = delete;

  // True on a thread that has a tape or works for one.
  static bool InsideTape();

 private:
  friend class Recording;
  Recording* recording_;
  bool paused_;
  RecordOn* outer_;
};

}  // namespace lode::internal
