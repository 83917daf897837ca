import signal

import pytest

pytest.register_assert_rewrite("support")

# A shell makes its background jobs ignore Ctrl-C, and the children whose interruption is tested would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
