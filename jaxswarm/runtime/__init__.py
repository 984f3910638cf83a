"""Devices, compilation, deadlines, errors and workers. Independent of SVMs and swarms."""

import time

# A source file that is newer may differ from the code that this process has imported.
IMPORT_TIME = time.time()
