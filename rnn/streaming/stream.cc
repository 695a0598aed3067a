#include "lode/rnn/stream.h"

#include <algorithm>
#include <optional>

#include "lode/autograd/recording.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/threads.h"
#include "lode/rnn/run/bind.h"
#include "lode/rnn/run/machine.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode {

using internal::Access;
using internal::Require;
using internal::Stage;

// The plan's whole step as one routine, on buffers of one row.
struct Stream::Prepared {
  internal::Plan plan;
  internal::Program program;
  std::vector<Tensor> slabs;
  std::optional<internal::Machine> machine;
  Tensor frame;
  std::vector<Tensor> initial;
  std::vector<Tensor> outputs;
  internal::ScratchReserve scratch;

  void Run() {
    internal::ThreadState state = {.thread_limit = 1, .reserve = &scratch};
    const internal::ThreadState::Lend lend(state);
    const internal::FloatMode mode;
    for (const internal::Instruction& instruction : program.forward.instructions)
      machine->Execute(instruction);
  }
};

Stream::Stream(const Shape& frame, const std::function<void(Step&, const Tensor&)>& function,
               const StreamOptions& options)
    : prepared_(std::make_unique<Prepared>()) {
  const internal::RecordOn pause(nullptr);
  Prepared& own = *prepared_;
  own.frame = Tensor::Zeros(frame.Inserting(0, 1), options.dtype);
  internal::Trace trace = internal::StepTracer::Record(
      {"Stream", internal::Domain::kOpenEnded}, [&](Step& step, internal::StepTracer& tracer) {
        function(step, tracer.Supplied(frame, options.dtype));
      });
  // Sums are regrouped as for a whole sequence, which is what makes the bits the same.
  own.plan = internal::MakePlan(std::move(trace.graph), Executor::kPlanned);
  const internal::Graph& graph = own.plan.graph;
  internal::Bound bound = Bind(graph, trace.arguments, trace.captured, LoD::FromLengths({{1}}));
  own.initial = bound.initial;
  internal::Frame& values = bound.frame;
  values[0] = own.frame;
  own.plan.Replay(Stage::kConstant, values);
  own.plan.Replay(Stage::kStatic, values);
  if (const internal::Node* node = FindNotRowwise(own.plan)) {
    internal::Fail("Stream", node->op.name(),
                   " is not row-wise, so it cannot run without allocating; call DynamicRnn on each "
                   "chunk instead, and carry its finals over");
  }

  Unhoist(own.plan);
  own.program = CompileForward(own.plan, {});
  own.slabs.resize(own.program.slabs.size());
  const auto allocate = [&](const internal::Ref& ref) {
    return own.slabs[ref.slab] = Tensor::Zeros(ref.type->shape.With(0, 1), ref.type->dtype);
  };
  std::ranges::for_each(own.program.states, allocate);
  for (int v = 0; v < graph.value_count(); ++v) {
    const internal::Program::Entry& entry = own.program.entries[v];
    if (entry.exported) values[v] = allocate(entry.value);
    if (entry.value.defined() && own.plan.stages[v] < Stage::kLoop)
      own.slabs[entry.value.slab] = values[v];
  }
  for (const int output : graph.outputs) own.outputs.push_back(values[output]);
  own.machine.emplace(own.plan, own.program, own.program.forward, own.slabs, 1).Seek(0, 0, 1);
  // One frame of zeros packs the weights, and shows how much scratch space the kernels take.
  own.Run();
  own.scratch.Grow();
  Reset();
}

Stream::~Stream() = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;

void Stream::Push(const void* frame, size_t size, DType dtype) {
  const Tensor& own = prepared_->frame;
  Require(dtype == own.dtype() && std::cmp_equal(size, own.size()), "Stream", "a frame has ",
          own.size(), " elements of ", own.dtype(), ", but this one has ", size, " of ", dtype);
  std::copy_n(static_cast<const std::byte*>(frame), size * internal::SizeOf(dtype),
              Access::Data(own));
  prepared_->Run();
}

const Tensor& Stream::Output(int index, DType dtype) const {
  const std::vector<Tensor>& outputs = prepared_->outputs;
  Require(index >= 0 && index < std::ssize(outputs), "Stream", "there is no output ", index,
          " among ", outputs.size());
  Require(outputs[index].dtype() == dtype, "Stream", "output ", index, " is ",
          outputs[index].dtype(), ", not ", dtype);
  return outputs[index];
}

void Stream::Reset() {
  for (size_t m = 0; m < prepared_->initial.size(); ++m) {
    internal::CopyOperand(
        internal::Operand::Of(prepared_->initial[m]),
        internal::Operand::Of(prepared_->slabs[prepared_->program.states[m].slab]));
  }
}

}  // namespace lode
