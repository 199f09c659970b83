"""A manager asks a service what its kind's own code says of some parameters.

They travel through a table, since they may hold passwords, and the broker only rings the bell.
"""

import msgspec

from everwatch.common.model.checking import Fault
from everwatch.common.postgres.database import statements

SQL = statements(__file__)

# For each of the question's parameters, what is wrong with them.
decode_answer = msgspec.json.Decoder(list[list[Fault]]).decode
