// RNN, GRU and LSTM.
#include "ops/table.h"

namespace reprise {

void add_recurrent_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
