#include "lode/framework/storage.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "lode/framework/kernel.h"

namespace lode::internal {

Precision Operand::precision() const {
  return storage != nullptr ? storage->precision() : Precision::kFloat32;
}

const Storage::Form* Storage::Find(const Key& key) const {
  // Word by word: `==` calls memcmp, whose wide load waits for the caller's stores of the key.
  const auto same = [&key](const Key& own) {
    return own.first == key.first && std::ranges::equal(own.layout, key.layout, std::equal_to());
  };
  const Form* form = forms_.load(std::memory_order_acquire);
  while (form != nullptr && !same(form->key)) form = form->next;
  return form;
}

const Buffer& Storage::Derived(Storage* storage, const Key& key, absl::FunctionRef<Buffer()> make,
                               Buffer& spare, int64_t parts) {
  constexpr int kMostForms = 32;
  if (storage == nullptr) return spare = make();
  if (const Form* form = storage->Find(key)) return form->buffer;
  const std::lock_guard lock(storage->making_);
  if (const Form* form = storage->Find(key)) return form->buffer;
  if (storage->form_count_ >= kMostForms * parts && !ScratchReserve::InUse()) return spare = make();
  auto* form = new Form{key, make(), storage->forms_.load(std::memory_order_relaxed)};
  ++storage->form_count_;
  storage->forms_.store(form, std::memory_order_release);
  return form->buffer;
}

void Storage::Forget() {
  Form* form = forms_.load(std::memory_order_acquire);
  forms_.store(nullptr, std::memory_order_relaxed);
  form_count_ = 0;
  precision_ = Precision::kFloat32;
  while (form != nullptr) delete std::exchange(form, form->next);
}

}  // namespace lode::internal
