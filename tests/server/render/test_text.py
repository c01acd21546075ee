from flowtap.render.text import Budget, head_of, one_line


def test_a_line_costs_its_separator_too():
    budget = Budget(8)
    assert budget.fits("abc", "def")
    assert not budget.fits("abc", "defg")
    budget.spend("abc", "defg")
    assert budget.left == -1


def test_taking_stops_at_the_first_line_that_does_not_fit():
    budget = Budget(8)
    assert budget.take(["abc", "too long", "d"]) == ["abc"]
    assert budget.take(["def"]) == ["def"]
    assert budget.take([""]) == []


def test_lists_take_turns():
    lists = [["a"] * 9, [], ["far too long", "b"], ["c"] * 9]
    assert Budget(12).take_in_turns(lists, [2, 1, 1, 1]) == [["a"] * 4, [], [], ["c"] * 2]


def test_large_sections_split_what_small_ones_leave():
    sections = [lambda size: "a" * size, lambda _: "b", lambda size: "c" * size]
    assert Budget(12).share(sections) == ["aaaa", "b", "cccc"]


def test_escapes_count_towards_the_size():
    assert one_line("a\nb\nc", 5) == "a\\nb…"
    assert head_of("\x1b" * 12, 12) == ("\\u001b" * 2, 2)
