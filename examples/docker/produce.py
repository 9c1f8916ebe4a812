"""Add a task to one queue every half second: `python produce.py orders`."""

import itertools
import sys
import time

from shop import confirm_order, send_newsletter

from conqueue import StoreError

function = {"orders": confirm_order, "newsletters": send_newsletter}[sys.argv[1]]
for number in itertools.count(1):
    try:
        function.enqueue(number)
    except StoreError as error:
        print(f"Number {number} may not have been added: {error}", file=sys.stderr)
    time.sleep(0.5)
