from tests.cli.support import (
    CTRL_C,
    CTRL_D,
    LEFT,
    SHOP,
    UP,
    Terminal,
    longrein,
    payments,
    posix_only,
    refusal,
    stored,
)

CHAT = "chat", *SHOP, "--thread", "t"


def prompts():
    return [message.text for message in stored("history", "t") if message.role == "user" and not message.notice]


def test_each_piped_line_is_a_turn_of_one_conversation():
    done = longrein("chat", "--agent", "shop.py:forgetful", stdin="one\n\n two\r\nrecall")
    assert (done.returncode, done.stdout, done.stderr) == (0, "heard <one>\nheard <two>\none | two\n", "")


def test_a_failed_turn_does_not_end_it():
    done = longrein(*CHAT, stdin="fail\nagain\n")
    assert (done.returncode, done.stdout) == (1, "heard <again>\n")
    error, hint = done.stderr.splitlines()
    assert error.startswith("error: RuntimeError: out of order")
    assert hint == "To go on: longrein chat --thread t --agent shop.py"


def test_a_piped_line_never_answers_a_question():
    done = longrein(*CHAT, stdin="pay 1\ny\n")
    assert (done.returncode, payments(), prompts()) == (3, [], ["pay 1"])
    assert "longrein threads approve t " in done.stderr


def test_a_bad_thread_is_refused_before_any_input():
    assert "printable" in refusal("chat", *SHOP, "--thread", "")


@posix_only
def test_editing_and_history(begin):
    begin("earlier")
    with Terminal(*CHAT) as terminal:
        terminal.at_prompt(f"dropped{CTRL_C}ac{LEFT}b\r")
        terminal.expect("heard <abc>")
        terminal.at_prompt("one\x1b\rtwo\r")
        terminal.expect("two>")
        terminal.at_prompt("")
        terminal.expect(">")
        terminal.type(f"{UP * 4}!\r")
        terminal.expect("heard <")
        terminal.at_prompt(CTRL_D)
        assert terminal.wait() == 0
    assert prompts() == ["earlier", "abc", "one\ntwo", "earlier!"]


@posix_only
def test_what_is_redacted_reaches_no_file(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    with Terminal("chat", "--agent", "shop.py:discreet") as terminal:
        terminal.at_prompt("it is hunter2\r")
        terminal.expect("heard <it is ***>")
        terminal.at_prompt(CTRL_D)
        assert terminal.wait() == 0
    files = [file for file in folder.rglob("*") if file.is_file() and file.suffix not in (".py", ".pyc")]
    assert [file.name for file in files] == ["shop.db"]
    assert b"hunter2" not in files[0].read_bytes()


@posix_only
def test_ctrl_c_cancels_the_turn_and_keeps_the_thread():
    with Terminal(*CHAT) as terminal:
        for prompt, midway in ("ramble", "word word word"), ("wait never", "-> wait_for_file"), ("pay 1", None):
            terminal.at_prompt(f"{prompt}\r")
            if midway:
                terminal.expect(midway)
                terminal.type(CTRL_C)
            else:
                terminal.answer(CTRL_C)
            terminal.expect("cancelled")
            assert stored("status", "t").status == "cancelled"
        terminal.at_prompt("fail\r")
        terminal.expect("error: RuntimeError")
        terminal.at_prompt("recall\r")
        terminal.expect("ramble | [The run was cancelled")
        terminal.at_prompt(CTRL_D)
        assert terminal.wait() == 0
    assert stored("history", "t")[1].text.startswith("word word word")
    assert payments() == []
    assert "Traceback" not in terminal.text


@posix_only
def test_a_question_that_is_left_is_asked_again_next_time():
    with Terminal(*CHAT) as terminal:
        terminal.at_prompt("pay 1\r")
        terminal.answer(CTRL_D)
        assert (terminal.wait(), payments()) == (3, [])
    with Terminal(*CHAT) as terminal:
        terminal.answer("y\r")
        terminal.at_prompt(CTRL_D)
        assert (terminal.wait(), payments()) == (0, ["1"])
