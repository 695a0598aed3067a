// Classifies numeric series from a CSV file, then serves the model one frame at a time.
#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "examples/signals_model.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, train, "", "A CSV file with a frame in each row.");
ABSL_FLAG(std::string, test, "", "Another with the same columns.");
ABSL_FLAG(std::string, group, "",
          "The column that names a row's series; by default, runs of a label.");
ABSL_FLAG(std::string, label, "", "The column to predict.");
ABSL_FLAG(std::vector<std::string>, skip_lines, {},
          "Lines that are no rows, such as units or a total: 2,-1 is the second and the last.");
ABSL_FLAG(std::vector<std::string>, missing_marks, {},
          "Further cells that are gaps, such as -999.");

namespace lode {
namespace {

// Feeds each series to a stream as a live signal would arrive, and returns the percentage right.
double Serve(const SeriesClassifier& model, const Series& series, const Vocabulary& labels) {
  const int64_t features = series.values.dim(1);
  Stream stream({features}, model);
  const absl::Span<const int64_t> starts = series.values.lod().Offsets(0);
  double right = 0;
  for (size_t i = 0; i < series.labels.size(); ++i) {
    stream.Reset();
    for (int64_t row = starts[i]; row < starts[i + 1]; ++row) {
      stream.Push(series.values.data<float>().subspan(row * features, features));
    }
    const absl::Span<const float> scores = stream.output<float>();
    right +=
        labels.Token(std::ranges::max_element(scores) - scores.begin()) == series.labels[i] ? 1 : 0;
  }
  return 100 * right / static_cast<double>(series.labels.size());
}

// A gap repeats the value before it, as it could in a live signal. One at the start of a series has
// none to repeat, and takes the mean of the training file.
void FillStarts(Series& train, Series& test) {
  const Tensor mean = Sum(Where(Equal(train.mask, 1), train.values, 0), 0) / Sum(train.mask, 0);
  for (Tensor* values : {&train.values, &test.values}) {
    *values = Where(Equal(*values, *values), *values, mean);
  }
}

void Run() {
  SeriesOptions columns = {.group = absl::GetFlag(FLAGS_group),
                           .label = Required(FLAGS_label),
                           .missing = Missing::kFillForward,
                           .missing_marks = absl::GetFlag(FLAGS_missing_marks)};
  for (const std::string& line : absl::GetFlag(FLAGS_skip_lines)) {
    if (!absl::SimpleAtoi(line, &columns.skip_lines.emplace_back())) {
      throw Error("--skip_lines takes numbers, not " + line);
    }
  }
  Series train = OrExit(ReadSeries(Required(FLAGS_train), columns));
  columns.features = train.features;
  Series test = OrExit(ReadSeries(Required(FLAGS_test), columns));
  FillStarts(train, test);
  Vocabulary labels;
  const std::vector<int64_t> targets = labels.AddAll(train.labels);

  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const SeriesClassifier model(parameters, train.values, labels.size());
  const auto at_the_end = [&](const Tensor& series, const Tensor& gold) {
    const Tensor scores = SequencePool(model(series), Pool::kLast);
    return Mean(CrossEntropy(scores, gold, {.label_smoothing = 0.1}));
  };
  const Function loss =
      Compile(parameters, at_the_end, train.values, Tensor::From<int64_t>(targets));

  AdamW adam(parameters, {.learning_rate = 5e-3, .weight_decay = 0.1});
  Trainer trainer(adam, train.values.lod().Lengths(0),
                  WithFlags({.epochs = 80,
                             .batch_size = 16,
                             .loss_per_example = true,
                             .clip_norm = 1,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .function = Compile(parameters, model, train.values),
                             .data = {train.values, Tensor::From<int64_t>(targets)}}));
  OrExit(trainer.Run([&](const Batch& batch) {
    const Tensor series = SelectSequences(train.values, Tensor::From<int64_t>(batch.indices));
    // Few examples go further with noise: on each frame, and an offset for each whole series.
    const auto noise = [&](int64_t rows, std::string_view name) {
      return init::Normal(0.4)({rows, series.dim(1)}, DType::kFloat32, batch.random.Split(name)) *
             model.spread;
    };
    const Tensor noisy = series + noise(series.dim(0), "frames") +
                         SequenceExpandAs(noise(std::ssize(batch.indices), "series"), series);
    return loss(noisy, Tensor::From<int64_t>(Pick(targets, batch.indices)));
  }));
  std::cout << absl::StrFormat("accuracy: %.2f\n", Serve(model, test, labels));
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Learns to classify series, and serves them frame by frame.",
                          lode::Run);
}
