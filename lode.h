// All of Lode's public API.
#pragma once

#include "lode/data/file.h"
#include "lode/data/safetensors.h"
#include "lode/framework/error.h"
#include "lode/framework/lod.h"
#include "lode/framework/log.h"
#include "lode/framework/memory.h"
#include "lode/framework/op.h"
#include "lode/framework/parameter.h"
#include "lode/framework/profile.h"
#include "lode/framework/random.h"
#include "lode/framework/rank_table.h"
#include "lode/framework/tensor.h"
#include "lode/framework/threads.h"
#include "lode/nn/init.h"
#include "lode/nn/parameters.h"
