// Keeps secrets out of what users pass on to others: result files, and doctor's findings.
//
// A secret is a ticket, the password in a URL, or the value of a variable whose name suggests one, such as
// RAILYARD_KEY or HF_TOKEN. A RAILYARD_* variable that railyard does not know counts too: it may be a mistyped key.
#pragma once

#include <string>
#include <vector>

#include "base/process.h"

namespace railyard::diagnose {

/// The RAILYARD_* variables that railyard reads.
const std::vector<std::string>& railyard_variables();

/// `text`, with "[withheld]" in place of each secret.
std::string without_secrets(std::string text, const Variables& environment);

/// The variables that bear on transfers, without those that hold a secret.
Variables variables_to_record(const Variables& environment);

}  // namespace railyard::diagnose
