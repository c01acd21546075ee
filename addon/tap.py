"""The script for `mitmdump -s addon/tap.py`."""

from flowtap_addon.tap import script_tap

addons = [script_tap()]
