"""`python -m search_transformer_cli`, which launchers such as `accelerate launch -m` need."""

import sys

from . import main

sys.exit(main())
