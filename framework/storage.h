// The memory behind tensors, and the other forms of it that kernels keep.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "lode/framework/memory.h"
#include "lode/framework/mutex.h"
#include "lode/framework/precision.h"

namespace lode::internal {

class Storage {
 public:
  // Names one derived form: the first element, and the sizes and strides that it was read with.
  struct Key {
    const void* first;
    std::array<int64_t, 6> layout;
    bool operator==(const Key&) const = default;
  };

  explicit Storage(size_t bytes) : buffer_(bytes > sizeof(small_) ? Buffer(bytes) : Buffer()) {}
  // Stands for memory that is someone else's, and keeps `owner` alive.
  explicit Storage(std::shared_ptr<const void> owner) : owner_(std::move(owner)), borrowed_(true) {}
  ~Storage() { Forget(); }

  void* data() { return buffer_.data() != nullptr ? buffer_.data() : small_.data(); }
  bool borrowed() const { return borrowed_; }

  // That of the products which take these values as their weight. Only the sole owner may set it.
  Precision precision() const { return precision_; }
  void set_precision(Precision precision) { precision_ = precision; }

  // A form derived from the values, such as packed weights. `make` runs once for each key; later
  // calls take no lock. Safe on any thread. If `storage` is null, or has so many forms that they
  // are plainly not reused, the form is made afresh in `spare`. Values that are used in
  // several `parts` may have that many times as many.
  static const Buffer& Derived(Storage* storage, const Key& key, absl::FunctionRef<Buffer()> make,
                               Buffer& spare, int64_t parts = 1);

  bool Has(const Key& key) const { return Find(key) != nullptr; }

  // Drops the derived forms and the precision. Only the sole owner may call it, before it changes
  // the values.
  void Forget();

 private:
  struct Form {
    Key key;
    Buffer buffer;
    Form* next;
  };

  const Form* Find(const Key& key) const;

  alignas(16) std::array<std::byte, 64> small_;  // Saves small tensors an allocation.
  Buffer buffer_;
  std::shared_ptr<const void> owner_;
  bool borrowed_ = false;
  Precision precision_ = Precision::kFloat32;
  std::atomic<Form*> forms_ = nullptr;
  Mutex making_;
  int form_count_ = 0;
};

}  // namespace lode::internal
