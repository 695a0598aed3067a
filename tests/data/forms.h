// One text, as people and their programs save it.
#pragma once

#include <zlib.h>

#include <map>
#include <string>

#include "absl/strings/str_replace.h"

namespace lode::testing {

inline std::string Repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// `text` must be valid UTF-8.
inline std::string Utf16(const std::string& text, bool big_endian) {
  std::string bytes;
  const auto put = [&](int unit) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  };
  put(0xFEFF);
  for (size_t i = 0; i < text.size();) {
    const int lead = static_cast<unsigned char>(text[i++]);
    const int more = lead < 0x80 ? 0 : lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    int code = more == 0 ? lead : lead & (0x3F >> more);
    for (int k = 0; k < more; ++k) code = code << 6 | (text[i++] & 0x3F);
    if (code > 0xFFFF) put(0xD800 + ((code - 0x10000) >> 10));
    put(code > 0xFFFF ? 0xDC00 + (code & 0x3FF) : code);
  }
  return bytes;
}

inline std::string Gzip(std::string bytes) {
  z_stream stream = {};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

// Forms of `clean`, which ends in a newline, that every reader must take for the same; by name.
inline std::map<std::string, std::string> SavedForms(const std::string& clean) {
  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(clean, {{from, to}});
  };
  return {
      {"clean", clean},
      {"CRLF", with("\n", "\r\n")},
      {"CR", with("\n", "\r")},
      {"doubled CR", with("\n", "\r\r\n")},
      {"byte-order mark", "\xEF\xBB\xBF" + clean},
      {"UTF-16, little-endian", Utf16(with("\n", "\r\n"), false)},
      {"UTF-16, big-endian", Utf16(clean, true)},
      {"gzip", Gzip(clean)},
      {"no final newline", clean.substr(0, clean.find_last_not_of('\n') + 1)},
      {"extra blank lines", "\n\n" + with("\n\n", "\n\n\n\n") + "\n\n"},
      {"white space in blank lines", " \n" + with("\n\n", "\n\t \u00A0\n") + "\t\n"},
      {"trailing spaces", with("\n", "  \n")},
      {"decomposed accents", with("\u00E9", "e\u0301")},
  };
}

}  // namespace lode::testing
