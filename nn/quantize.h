// Makes a trained model smaller and faster, in int8.
#pragma once

#include "lode/graph/function.h"

namespace lode {

// Sets the precision of the function's parameters to int8, and replaces the weights of its
// products, convolutions and embeddings by the values that they have in int8. `Save` then writes
// those in a quarter of the space. Narrow weights, and those that other ops read too, keep their
// values. Throws, with nothing changed, if the parameters are float64 or such a weight is not
// finite.
void Quantize(const Function& function);

}  // namespace lode
