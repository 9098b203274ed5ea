"""`python -m bot` is the `aoi` command."""

from bot.cli.main import main

main()
