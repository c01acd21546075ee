import pytest

from flowtap_addon.mcp.processes import batch_command_line


def test_arguments_of_a_cmd_launcher_stay_text():
    line = batch_command_line(r"C:\My Tools\npx.cmd", ["-y", "a&b", 'say "hi"', "%PATH%", "C:\\a b\\", ""])
    assert line == (
        r'cmd.exe /e:ON /v:OFF /d /s /c ""C:\My Tools\npx.cmd" -y "a&b" "say ""hi""" '
        r'"%%cd:~,%PATH%%cd:~,%" "C:\a b\\" """'
    )


def test_a_line_break_would_end_the_command():
    with pytest.raises(OSError, match="line break"):
        batch_command_line("npx.cmd", ["a\nb"])
