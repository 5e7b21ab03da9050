"""When this process imported jaxreg. A file that has changed since may not be the code that is running."""

import time

IMPORTED_AT = time.time_ns()
