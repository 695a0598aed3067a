#include "tests/ops/amx_emulator.h"

#include <ucontext.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "lode/framework/float_mode.h"

namespace lode::testing {
namespace {

std::atomic<int64_t> emulated_products = 0;
struct sigaction before_emulation;

#if defined(__x86_64__)
void Demand(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "AMX emulator: %s\n", what);
  std::abort();
}

struct Config {
  uint8_t palette;
  uint8_t reserved[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

thread_local constinit Config config = {};
thread_local constinit uint32_t registers[8][16][16] = {};

template <class T>
T Take(const uint8_t*& code) {
  T value;
  std::memcpy(&value, code, sizeof(value));
  code += sizeof(value);
  return value;
}

// An instruction with a VEX prefix of three bytes.
struct Decoded {
  explicit Decoded(const greg_t* gregs) {
    constexpr std::array kGeneral = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                     REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                     REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = std::bit_cast<const uint8_t*>(gregs[REG_RIP]);
    Demand(code[0] == 0xC4 && (code[1] & 0x1F) == 2, "an illegal instruction that is not AMX's");
    const int high_index = (code[1] & 0x40) != 0 ? 0 : 8;
    const int high_base = (code[1] & 0x20) != 0 ? 0 : 8;
    name = code[3] << 4 | (code[2] & 3);
    third = ~code[2] >> 3 & 15;
    const int mod = code[4] >> 6;
    first = code[4] >> 3 & 7;
    second = code[4] & 7;
    code += 5;
    if (mod != 3) {
      int base = second;
      if (second == 4) {
        const auto sib = Take<uint8_t>(code);
        const int index = (sib >> 3 & 7) + high_index;
        stride = index == 4 ? 0 : gregs[kGeneral[index]] << (sib >> 6);
        base = sib & 7;
      }
      Demand(mod != 0 || base != 5, "an address with no base register");
      const int64_t offset = mod == 1 ? Take<int8_t>(code) : mod == 2 ? Take<int32_t>(code) : 0;
      address = std::bit_cast<char*>(gregs[kGeneral[base + high_base]] + offset);
    }
    next = std::bit_cast<greg_t>(code);
  }

  int name;                  // The opcode, and a digit for its prefix: none, 66, F3 or F2.
  int first, second, third;  // Registers.
  char* address = nullptr;
  int64_t stride = 0;
  greg_t next;
};

void Configure(const char* from) {
  std::memcpy(&config, from, sizeof(config));
  Demand(config.palette == 1, "an unknown palette");
  for (const uint8_t byte : config.reserved) Demand(byte == 0, "a reserved byte is set");
  for (int i = 0; i < 16; ++i) {
    Demand(config.rows[i] <= (i < 8 ? 16 : 0) && config.row_bytes[i] <= (i < 8 ? 64 : 0) &&
               (config.rows[i] == 0) == (config.row_bytes[i] == 0),
           "a register's shape is not allowed");
  }
  std::memset(registers, 0, sizeof(registers));
}

uint32_t AddPairs(uint32_t sum, const uint32_t* row, const uint32_t* column, int count) {
  const auto low = [](uint32_t word) { return std::bit_cast<float>(word << 16); };
  const auto high = [](uint32_t word) { return std::bit_cast<float>(word & 0xFFFF'0000); };
  float even = 0;
  float odd = 0;
  for (int k = 0; k < count; ++k) {
    even = std::fma(low(row[k]), low(column[16 * k]), even);
    odd = std::fma(high(row[k]), high(column[16 * k]), odd);
  }
  return std::bit_cast<uint32_t>(std::bit_cast<float>(sum) + (even + odd));
}

uint32_t AddBytes(uint32_t sum, const uint32_t* row, const uint32_t* column, int count) {
  for (int k = 0; k < count; ++k) {
    for (int shift = 0; shift < 32; shift += 8)
      sum += static_cast<uint8_t>(row[k] >> shift) * static_cast<int8_t>(column[16 * k] >> shift);
  }
  return sum;
}

void AddProduct(const Decoded& op, decltype(AddPairs) add) {
  const auto [c, a, b] = std::array{op.first, op.second, op.third};
  Demand(c != a && c != b && a != b && config.rows[c] == config.rows[a] &&
             config.row_bytes[c] == config.row_bytes[b] &&
             config.row_bytes[a] == 4 * config.rows[b],
         "the registers of a product do not fit");
  const internal::FloatMode mode;
  for (int i = 0; i < config.rows[c]; ++i) {
    for (int j = 0; j < config.row_bytes[c] / 4; ++j)
      registers[c][i][j] =
          add(registers[c][i][j], registers[a][i], &registers[b][0][j], config.rows[b]);
  }
  ++emulated_products;
}

void Emulate(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* gregs = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Decoded op(gregs);
  gregs[REG_RIP] = op.next;
  if (op.name == 0x490) return Configure(op.address + op.stride);
  if (op.name == 0x491) return void(std::memcpy(op.address + op.stride, &config, sizeof(config)));
  Demand(config.palette == 1 && config.rows[op.first] > 0, "a register that has no shape");
  auto& matrix = registers[op.first];
  const size_t bytes = config.row_bytes[op.first];
  switch (op.name) {
    case 0x493:  // tilezero
      return void(std::memset(matrix, 0, sizeof(matrix)));
    case 0x4B1:  // tileloaddt1
    case 0x4B3:  // tileloadd
      for (int r = 0; r < config.rows[op.first]; ++r)
        std::memcpy(matrix[r], op.address + r * op.stride, bytes);
      return;
    case 0x4B2:  // tilestored
      for (int r = 0; r < config.rows[op.first]; ++r)
        std::memcpy(op.address + r * op.stride, matrix[r], bytes);
      return;
    case 0x5C2:  // tdpbf16ps
      return AddProduct(op, AddPairs);
    case 0x5E1:  // tdpbusd
      return AddProduct(op, AddBytes);
    default:
      Demand(false, "an instruction that is not emulated");
  }
}
#else
void Emulate(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) { std::abort(); }
#endif

}  // namespace

AmxEmulator::AmxEmulator() {
  struct sigaction action = {};
  action.sa_sigaction = Emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &before_emulation);
}

AmxEmulator::~AmxEmulator() { sigaction(SIGILL, &before_emulation, nullptr); }

int64_t AmxEmulator::products() { return emulated_products; }

}  // namespace lode::testing
