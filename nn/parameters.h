// A model's parameters, with the ways to start them.
#pragma once

#include "lode/graph/parameters.h"
#include "lode/nn/init.h"
