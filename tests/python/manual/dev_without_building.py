"""./dev itself, except that every build is the one under test, and is not made again."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3]))

from tools import build, commands

build.Build.compile = lambda self: None
build.Build.folder = Path(os.environ["REPRISE_LIBRARY"]).parents[1]
sys.exit(commands.main())
