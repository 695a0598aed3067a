#include "lode/framework/storage.h"

#include <utility>

namespace lode::internal {

const Storage::Form* Storage::Find(const Key& key) const {
  const Form* form = forms_.load(std::memory_order_acquire);
  while (form != nullptr && form->key != key) form = form->next;
  return form;
}

const Buffer& Storage::Derived(const Key& key, absl::FunctionRef<Buffer()> make) {
  if (const Form* form = Find(key)) return form->buffer;
  const std::lock_guard lock(making_);
  if (const Form* form = Find(key)) return form->buffer;
  auto* form = new Form{key, make(), forms_.load(std::memory_order_relaxed)};
  forms_.store(form, std::memory_order_release);
  return form->buffer;
}

void Storage::Forget() {
  Form* form = forms_.load(std::memory_order_acquire);
  forms_.store(nullptr, std::memory_order_relaxed);
  while (form != nullptr) delete std::exchange(form, form->next);
}

}  // namespace lode::internal
