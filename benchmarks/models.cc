#include "benchmarks/models.h"

#include <algorithm>

#include "examples/peephole_cell.h"
#include "examples/tree_lstm.h"

namespace lode::benchmarks {
namespace {

using Sequences = std::vector<std::vector<int64_t>>;
using Encoder = std::function<Tensor(const Tensor&)>;

constexpr int64_t kWordWidth = 128;

template <class T>
T OrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw Error(std::string(result.status().message()));
  return *std::move(result);
}

// Batches of a fixed, scattered sample of the examples.
Sequences SampleBatches(const std::vector<int64_t>& lengths, const Settings& settings) {
  std::vector<int64_t> sample(std::max<int64_t>(60 * settings.batch, 600));
  for (int64_t k = 0; k < std::ssize(sample); ++k) sample[k] = k * 7919 % std::ssize(lengths);
  if (settings.bucketed)
    std::ranges::stable_sort(sample, {}, [&](int64_t i) { return lengths[i]; });
  Sequences batches;
  for (int64_t k = 0; k < std::ssize(sample); ++k) {
    if (k % settings.batch == 0) batches.emplace_back();
    batches.back().push_back(sample[k]);
  }
  return batches;
}

// Counts the product of `rows` rows by a matrix.
void Count(Workload& workload, int64_t rows, int64_t inputs, int64_t outputs) {
  workload.forward_flops += 2 * static_cast<double>(rows * inputs * outputs);
}

struct Treebank {
  explicit Treebank(const Settings& settings) {
    const TaggedFile file = OrThrow(TaggedFile::Read(settings.data + "/ud-ewt/train.conllu"));
    const auto repeated = [&](const std::vector<int64_t>& ids) {
      std::vector<int64_t> all;
      for (int64_t i = 0; i < settings.repeat; ++i) all.insert(all.end(), ids.begin(), ids.end());
      return all;
    };
    for (const TaggedSentence& sentence : file.sentences()) {
      words.push_back(repeated(word_names.AddAll(sentence.words)));
      tags.push_back(repeated(tag_names.AddAll(sentence.tags)));
    }
    for (const std::string& word : word_names.tokens())
      spellings.push_back(letters.AddAll(Characters(word)));
  }

  Vocabulary word_names;
  Vocabulary tag_names;
  Vocabulary letters;
  Sequences words;
  Sequences tags;
  Sequences spellings;  // By word.
};

// A user's own cell, from the input and both memories to their next values.
using Cell = std::function<LstmCell::State(const Tensor& x, const Tensor& h, const Tensor& c)>;

// An LSTM as one product of `Concat({x, h})`. Each further round does its elementwise ops again.
Cell ConcatCell(const Parameters& p, int64_t inputs, int64_t hidden, int rounds) {
  return [gates = Linear(p, inputs + hidden, 4 * hidden), rounds](const Tensor& x, const Tensor& h,
                                                                  const Tensor& c) {
    const std::vector<Tensor> g = Split(gates(Concat({x, h})), 4);
    LstmCell::State state = {g[2], c};
    for (int round = 0; round < rounds; ++round) {
      state.c = Sigmoid(g[1]) * state.c + Sigmoid(g[0]) * Tanh(state.h);
      state.h = Sigmoid(g[3]) * Tanh(state.c);
    }
    return state;
  };
}

// Without `fork`, the directions are two plain calls.
Encoder Bidirectional(const Cell& ahead, const Cell& behind, int64_t hidden, bool fork = true) {
  return [=](const Tensor& x) {
    const auto run = [&](const Cell& cell, bool reverse) {
      const auto function = [&](Step& step) {
        const StepMemory h = step.Memory(hidden);
        const StepMemory c = step.Memory(hidden);
        const LstmCell::State next = cell(step.Input(x), h.previous(), c.previous());
        h.Update(next.h);
        c.Update(next.c);
        step.Output(next.h);
      };
      return DynamicRnn(x.lod(), function, {.reverse = reverse}).outputs;
    };
    if (!fork) return Concat({run(ahead, false)[0], run(behind, true)[0]});
    const auto both = Fork({[&] { return run(ahead, false); }, [&] { return run(behind, true); }});
    return Concat({both[0][0], both[1][0]});
  };
}

Encoder MakeEncoder(const std::string& name, const Parameters& p, int64_t inputs, int64_t hidden) {
  const auto layer = [](const auto& recurrent) {
    return [recurrent](const Tensor& x) { return recurrent(x).output; };
  };
  if (name == "gru") return layer(Gru(p, inputs, hidden, {.bidirectional = true}));
  if (name == "custom-cell")
    return Bidirectional(PeepholeCell(p / 0, inputs, hidden), PeepholeCell(p / 1, inputs, hidden),
                         hidden);
  if (name == "lstm-concat" || name == "lstm-doubled" || name == "lstm-plain") {
    const int rounds = name == "lstm-doubled" ? 2 : 1;
    return Bidirectional(ConcatCell(p / 0, inputs, hidden, rounds),
                         ConcatCell(p / 1, inputs, hidden, rounds), hidden, name != "lstm-plain");
  }
  if (name != "lstm" && name != "infer" && name != "char-crf")
    throw Error("there is no workload " + name);
  return layer(Lstm(p, inputs, hidden, {.bidirectional = true}));
}

Workload Tagging(const std::string& name, const Settings& settings) {
  Workload workload = {.trains = name != "infer"};
  const Parameters& p = workload.parameters;
  const bool spelled = name == "char-crf";
  const int64_t inputs = spelled ? 2 * kWordWidth : kWordWidth;
  const int64_t hidden = settings.hidden;
  const Encoder encode = MakeEncoder(name, p / "encoder", inputs, hidden);
  const Treebank bank(settings);
  const int64_t tag_count = bank.tag_names.size();
  const Embedding embed(p / "words", bank.word_names.size() * settings.vocabulary, kWordWidth);
  const Linear out(p / "out", 2 * hidden, tag_count);
  // Only char-crf uses these three, and only what is used is updated.
  const Embedding letters(p / "letters", bank.letters.size(), 32);
  const Lstm speller(p / "speller", 32, kWordWidth / 2, {.bidirectional = true});
  const Parameter transitions = p.Add("transitions", {tag_count, tag_count}, init::Zeros());

  const Sequences batches = SampleBatches(LengthsOf(bank.words), settings);
  std::vector<Tensors> inputs_of;
  inputs_of.reserve(batches.size());
  for (const std::vector<int64_t>& batch : batches) {
    const Tensor words = Ragged<int64_t>(Pick(bank.words, batch));
    const Tensor tags = Ragged<int64_t>(Pick(bank.tags, batch));
    const int64_t tokens = words.size();
    workload.tokens += tokens;
    Count(workload, 2 * tokens, inputs + hidden,
          (name == "gru" || name == "custom-cell" ? 3 : 4) * hidden);
    Count(workload, tokens, 2 * hidden, tag_count);
    Tensors& own = inputs_of.emplace_back(Tensors{words, tags});
    if (!spelled) continue;
    const Tensor spellings = Ragged<int64_t>(Pick(bank.spellings, words.data<int64_t>()));
    own.push_back(spellings.WithLoD(words.lod().Nest(spellings.lod())));
    own.push_back(Tensor::Full({1}, static_cast<double>(tokens)));
    Count(workload, 2 * spellings.size(), 32 + kWordWidth / 2, 2 * kWordWidth);
  }
  AddBatches(workload, settings, inputs_of, [=, trains = workload.trains](const Tensors& in) {
    const Tensor x = spelled ? Concat({embed(in[0]), speller(letters(in[2])).final}) : embed(in[0]);
    const Tensor scores = out(encode(x));
    if (spelled) return Sum(CrfLoss(scores, in[1], {.transitions = transitions})) / Sum(in[3]);
    return trains ? Mean(CrossEntropy(scores, in[1])) : Argmax(scores);
  });
  return workload;
}

// Derivatives of the `lstm` model: by its word vectors or, for a name that ends in "-weights", by
// its other parameters.
Workload Derivatives(const std::string& name, const Settings& settings) {
  const bool by_weights = name.ends_with("-weights");
  const std::string kind = by_weights ? name.substr(0, name.find('-')) : name;
  Workload workload = {.trains = name.starts_with("penalty")};
  const Parameters p = workload.parameters / "dense";
  const Treebank bank(settings);
  const Embedding embed(workload.parameters / "words", bank.word_names.size(), kWordWidth);
  const Lstm lstm(p / "encoder", kWordWidth, settings.hidden, {.bidirectional = true});
  const Linear out(p / "out", 2 * settings.hidden, bank.tag_names.size());
  TensorMap moves = p.ToTensors();
  for (auto& [unused, move] : moves) move = Sin(move);

  for (const std::vector<int64_t>& batch : SampleBatches(LengthsOf(bank.words), settings)) {
    const Tensor words = Ragged<int64_t>(Pick(bank.words, batch));
    const Tensor tags = Ragged<int64_t>(Pick(bank.tags, batch));
    const Tensor v = Sin(embed(words));
    workload.tokens += words.size();
    workload.batches.emplace_back([=]() -> Tensor {
      const Tensor x = embed(words);
      const auto f = [&](const Tensor& own) { return CrossEntropy(out(lstm(own).output), tags); };
      const auto at_x = [&] { return f(x); };
      if (kind == "penalty") return Mean(f(x) + Sum(Pow(Grad(f, x), 2), 1));
      if (kind == "penalty-alone") return Mean(Sum(Pow(Grad(f, x), 2), 1));
      if (kind == "jvp") return (by_weights ? Jvp(at_x, p, moves) : Jvp(f, x, v)).tangent;
      if (kind == "grad") return by_weights ? Grad(at_x, p).at("out.bias") : Grad(f, x);
      if (kind == "hvp") return by_weights ? Hvp(at_x, p, moves).at("out.bias") : Hvp(f, x, v);
      return Jvp([&](const Tensor& own) { return Grad(f, own); }, x, v).tangent;
    });
  }
  return workload;
}

Workload LanguageModel(const Settings& settings) {
  constexpr int64_t kWords = 10'000;
  constexpr int64_t kWidth = 200;
  Workload workload;
  const Embedding embed(workload.parameters / "words", kWords, kWidth);
  const Lstm lstm(workload.parameters / "rnn", kWidth, kWidth, {.layers = 2});
  const Linear out(workload.parameters / "out", kWidth, kWords);
  const Treebank bank(settings);
  const Sequences batches = SampleBatches(LengthsOf(bank.words), settings);
  std::vector<Tensors> inputs_of;
  inputs_of.reserve(batches.size());
  for (const std::vector<int64_t>& batch : batches) {
    Sequences before = Pick(bank.words, batch);
    Sequences after;
    for (std::vector<int64_t>& ids : before) {
      for (int64_t& id : ids) id = 1 + id % (kWords - 1);
      after.emplace_back(ids).push_back(0);
      ids.insert(ids.begin(), 0);
    }
    const Tensor words = Ragged<int64_t>(before);
    workload.tokens += words.size();
    Count(workload, 2 * words.size(), 2 * kWidth, 4 * kWidth);
    Count(workload, words.size(), kWidth, kWords);
    inputs_of.push_back({words, Ragged<int64_t>(after)});
  }
  AddBatches(workload, settings, inputs_of, [=](const Tensors& in) {
    return Mean(CrossEntropy(out(lstm(embed(in[0])).output), in[1]));
  });
  return workload;
}

Workload Trees(const Settings& settings) {
  const std::vector<BracketedTree> trees = OrThrow(ReadTrees(settings.data + "/sst/train.txt"));
  const Sequences batches = SampleBatches(LengthsOf(trees), settings);
  Vocabulary word_names;
  Vocabulary label_names;
  Sequences parents(trees.size());
  Sequences words(trees.size());
  Sequences labels(trees.size());
  for (const std::vector<int64_t>& batch : batches) {
    for (const int64_t i : batch) {
      std::vector<std::string> leaves = trees[i].words;
      std::erase(leaves, "");
      parents[i] = trees[i].parents;
      words[i] = word_names.AddAll(leaves);
      labels[i] = label_names.AddAll(trees[i].labels);
    }
  }
  Workload workload;
  const Embedding embed(workload.parameters / "words", word_names.size(), kWordWidth);
  const TreeLstm tree = {Linear(workload.parameters / "leaf", kWordWidth, 3 * kWordWidth),
                         Linear(workload.parameters / "branch", 2 * kWordWidth, 5 * kWordWidth)};
  const Linear out(workload.parameters / "out", kWordWidth, label_names.size());
  std::vector<Tensors> inputs_of;
  inputs_of.reserve(batches.size());
  for (const std::vector<int64_t>& batch : batches) {
    const Tensor leaves = Ragged<int64_t>(Pick(words, batch));
    const Tensor gold = Ragged<int64_t>(Pick(labels, batch));
    workload.tokens += leaves.size();
    Count(workload, leaves.size(), kWordWidth, 3 * kWordWidth);
    Count(workload, gold.size() - leaves.size(), 2 * kWordWidth, 5 * kWordWidth);
    Count(workload, gold.size(), kWordWidth, label_names.size());
    inputs_of.push_back({Ragged<int64_t>(Pick(parents, batch)), leaves, gold});
  }
  AddBatches(workload, settings, inputs_of, [=](const Tensors& in) {
    return Mean(CrossEntropy(out(tree(Forest(in[0]), embed(in[1]))), in[2]));
  });
  return workload;
}

}  // namespace

Workload MakeWorkload(const std::string& name, const Settings& settings) {
  if (std::min({settings.batch, settings.hidden, settings.repeat, settings.vocabulary}) < 1) {
    throw Error("--batch, --hidden, --repeat and --vocabulary must be positive");
  }
  if (name == "tree") return Trees(settings);
  for (const char* derivative : {"jvp", "grad", "hvp", "jvp-weights", "grad-weights", "hvp-weights",
                                 "jvp-of-grad", "penalty", "penalty-alone"}) {
    if (name == derivative) return Derivatives(name, settings);
  }
  return name == "language-model" ? LanguageModel(settings) : Tagging(name, settings);
}

}  // namespace lode::benchmarks
