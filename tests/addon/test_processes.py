import pytest

from flowtap_addon.processes import batch_command_line, exit_code, windows_program


def test_arguments_of_a_cmd_launcher_stay_text():
    line = batch_command_line(r"C:\My Tools\npx.cmd", ["-y", "a&b", 'say "hi"', "%PATH%", "C:\\a b\\", ""])
    assert line == (
        r'cmd.exe /e:ON /v:OFF /d /s /c ""C:\My Tools\npx.cmd" -y "a&b" "say ""hi""" '
        r'"%%cd:~,%PATH%%cd:~,%" "C:\a b\\" """'
    )


def test_a_line_break_would_end_the_command():
    with pytest.raises(OSError, match="line break"):
        batch_command_line("npx.cmd", ["a\nb"])


def test_a_last_backslash_cannot_escape_a_quote_that_the_script_adds():
    assert batch_command_line("a.cmd", ["C:\\data\\"]).endswith(r'a.cmd "C:\data\\""')


def test_the_cmd_launcher_wins_over_the_shell_script_beside_it(tmp_path, monkeypatch):
    for name in ("npx", "npx.cmd"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert windows_program("npx").lower() == str(tmp_path / "npx.cmd").lower()
    assert windows_program("missing") == "missing"


def test_exit_codes():
    access_violation = 0xC0000005
    assert [exit_code(code) for code in (0, 3, -15, access_violation)] == [0, 3, 143, -1073741819]
