// The whole public API.
#pragma once

#include "railyard/engine.h"
#include "railyard/limits.h"
#include "railyard/machine.h"
#include "railyard/version.h"
