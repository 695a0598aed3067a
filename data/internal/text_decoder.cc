#include "lode/data/internal/text_decoder.h"

#include <algorithm>
#include <cerrno>
#include <new>

// The C library's. <iconv.h> may be that of GNU libiconv, as it is in a conda environment, which
// turns these names into those of a further library.
extern "C" {
void* iconv_open(const char* to, const char* from);
size_t iconv(void* converter, char** from, size_t* left, char** to, size_t* room);
int iconv_close(void* converter);
}

namespace lode::internal {
namespace {

constexpr size_t kChunk = 1 << 16;

}  // namespace

TextDecoder::TextDecoder(Input& input) : input_(input), unpacked_(input.Read(2)) {
  if (unpacked_ == "\x1F\x8B") {
    packed_.swap(unpacked_);
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
    gzip_.reset(&stream_);
    while (unpacked_.size() < 2 && Inflate()) continue;
  }
  if (unpacked_.starts_with("\xFF\xFE") || unpacked_.starts_with("\xFE\xFF")) {
    void* converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(converter) == -1) FailSystem("convert it from UTF-16");
    utf16_ = {converter, iconv_close};
  }
}

bool TextDecoder::Ready(int milliseconds) const {
  return !started_ || !packed_.empty() || input_.Ready(milliseconds);
}

bool TextDecoder::Inflate() {
  if (packed_.empty()) packed_ = input_.ReadSome(kChunk);
  if (member_ended_ && packed_.empty()) return false;
  if (member_ended_) {
    // Tapes and some archivers pad a file with zeros.
    packed_.erase(0, packed_.find_first_not_of('\0'));
    if (packed_.empty()) return true;
    inflateReset(&stream_);  // Joined gzip files are one.
  }
  const size_t size = unpacked_.size();
  unpacked_.resize(size + kChunk);
  stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
  stream_.avail_in = packed_.size();
  stream_.next_out = reinterpret_cast<Bytef*>(unpacked_.data() + size);
  stream_.avail_out = kChunk;
  const int code = inflate(&stream_, Z_NO_FLUSH);
  if (code == Z_BUF_ERROR) Refuse("the gzip file is cut short");
  if (code != Z_OK && code != Z_STREAM_END) {
    Refuse("cannot unpack the gzip file: ", stream_.msg != nullptr ? stream_.msg : zError(code));
  }
  member_ended_ = code == Z_STREAM_END;
  packed_.erase(0, packed_.size() - stream_.avail_in);
  unpacked_.resize(unpacked_.size() - stream_.avail_out);
  return true;
}

bool TextDecoder::Unpack() {
  if (gzip_) return Inflate();
  const std::string chunk = input_.ReadSome(kChunk);
  unpacked_ += chunk;
  return !chunk.empty();
}

bool TextDecoder::Append(std::string& text) {
  const bool more = !std::exchange(started_, true) || Unpack();
  if (!utf16_) {
    text += std::exchange(unpacked_, {});
    return more;
  }
  std::string converted(2 * unpacked_.size(), '\0');
  char* from = unpacked_.data();
  char* to = converted.data();
  size_t left = unpacked_.size();
  size_t room = converted.size();
  // EINVAL is a character whose rest is still to come.
  while (left > 0 && iconv(utf16_.get(), &from, &left, &to, &room) == SIZE_MAX &&
         (errno != EINVAL || !more)) {
    const size_t unit = std::min<size_t>(left, 2);
    from += unit;
    left -= unit;
    *to++ = '\xFF';
    --room;
  }
  text.append(converted.data(), to);
  unpacked_.erase(0, unpacked_.size() - left);
  return more;
}

}  // namespace lode::internal
