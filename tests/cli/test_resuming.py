import shlex

import pytest

from longrein.cli.output import command
from tests.cli.support import (
    CTRL_C,
    SHOP,
    STORE,
    Terminal,
    json_lines,
    longrein,
    payments,
    posix_only,
    refusal,
    stored,
)

GUARDED, REVIEWED = ("--agent", "shop.py:guarded"), ("--agent", "shop.py:reviewed")


def pending():
    return stored("status", "t").pending


def deciders():
    return [
        event["by"] for event in json_lines(longrein("threads", "export", "t", "--events", *STORE)) if "by" in event
    ]


@pytest.mark.parametrize("thread", ["t", "-it's $HOME"])
def test_a_paused_run_prints_the_command_that_approves_it(thread):
    done = longrein("run", "pay 5", *SHOP, "--store", "my store.db", f"--thread={thread}")
    assert (done.returncode, done.stdout, payments()) == (3, "", [])
    assert 'shop wants to call pay {"euros":5}' in done.stderr
    done = longrein(*shlex.split(done.stderr.splitlines()[-2])[1:])
    assert (done.returncode, done.stdout, payments()) == (0, "paid 5\n", ["5"])


@pytest.mark.parametrize("url", ["postgresql://me:secret@db/x", "postgresql://db/x?password=secret"])
def test_a_printed_command_holds_no_password(url):
    assert command("chat", store=url, agent=None) == "longrein chat --store URL"


def test_a_pause_in_memory_says_that_it_cannot_be_decided():
    done = longrein("run", "pay 5", "--agent", "shop.py:forgetful")
    assert (done.returncode, "use --store" in done.stderr, "approve" in done.stderr) == (3, True, False)


def test_a_paused_thread_takes_no_message(begin):
    begin("pay 5")
    before = stored("status", "t")
    done = longrein("run", "Hi.", *SHOP, "--thread", "t")
    assert (done.returncode, "no new message" in done.stderr, stored("status", "t")) == (3, True, before)


def test_calls_are_decided_one_by_one(begin):
    first, second, third = begin("pay 1 2 3")
    assert longrein("threads", "approve", "t", first, "--by", "ops", *SHOP).returncode == 3
    assert longrein("threads", "approve", "t", second, "--edit", '{"euros": 20}', "--by", "qa", *SHOP).returncode == 3
    done = longrein("threads", "deny", "t", third, "--reason", "too much", "--by", "audit", *SHOP)
    assert (done.returncode, payments(), deciders()) == (0, ["1", "20"], ["ops", "qa", "audit"])
    assert done.stdout.endswith("Reason: too much\n")
    assert "already denied by audit" in refusal("threads", "approve", "t", third, *SHOP)


def test_all_shows_its_calls_and_reaches_no_later_one(begin):
    ids = begin("pay 1 2 then pay 3")
    done = longrein("threads", "approve", "t", "--all", *SHOP)
    assert (done.returncode, payments()) == (3, ["1", "2"])
    assert [line.split()[0] for line in done.stderr.splitlines()[1:3]] == ids
    assert longrein("threads", "deny", "t", "--all", *SHOP).returncode == 0
    assert payments() == ["1", "2"]


def test_resume_approves_nothing(begin):
    ids = begin("pay 1")
    assert longrein("threads", "resume", "t", *SHOP, stdin="y\n").returncode == 3
    assert (payments(), [item.id for item in pending()]) == ([], ids)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("approve t ID --store shop.db --model openai:x", "belongs to the agent 'shop'"),
        ("resume t --store shop.db", "--agent FILE.py:NAME"),
        ("approve t ID --agent shop.py:toolless", "no longer has the tool"),
        ("approve t ID --agent shop.py:forgetful", "--store"),
        ("approve t --agent shop.py", "Name the calls"),
        ("deny t --agent shop.py", "Name the calls"),
        ("approve t ID --all --agent shop.py", "not both"),
        ("approve t ID other --agent shop.py --report", "'other' is not pending"),
        ("approve t --all --edit {} --agent shop.py", "one call"),
        ("approve t ID --edit {} --agent shop.py", "euros"),
        ("approve t ID --edit { --agent shop.py", "was refused"),
        ("resume t --edit x --agent shop.py", "no breakpoint"),
        ("approve CHILD ID --agent shop.py", "works for 't'"),
    ],
)
def test_a_refusal_changes_nothing(begin, arguments, words):
    [id] = begin("ask pay 1")
    before, names = stored("status", "t"), {"ID": id, "CHILD": stored("threads", parent="t")[0].id}
    assert words in refusal("threads", *(names.get(word, word) for word in arguments.split()))
    assert (stored("status", "t"), payments()) == (before, [])


def test_an_explicit_agent_may_take_over(begin):
    [id] = begin("pay 1")
    assert longrein("threads", "approve", "t", id, "--agent", "shop.py:unnamed").stdout == "paid 1\n"


def test_a_breakpoint_is_edited():
    done = longrein("run", "Hi.", *REVIEWED, "--thread", "t")
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.endswith("  longrein threads resume t --agent shop.py:reviewed\n")
    assert longrein("threads", "resume", "t", "--edit", "Better.", *REVIEWED).stdout == "Better.\n"


def test_stepping(begin):
    begin("Hi.", "whole")
    thread = stored("fork", "whole", at=1)
    for point in "run_start", "before_model", "after_model":
        assert longrein("threads", "resume", thread, "--step", *SHOP).returncode == 3
        assert [item.point for item in stored("status", thread).pending] == [point]
    assert longrein("threads", "resume", thread, *SHOP).stdout == "heard <Hi.>\n"


def test_a_decision_passes_no_breakpoint_that_was_not_named(begin):
    first, second = begin("pay 1 2", agent="guarded")
    assert "--id" in refusal("threads", "resume", "t", "--edit", '{"euros": 9}', *GUARDED)
    assert longrein("threads", "resume", "t", "--edit", '{"euros": 9}', "--id", second, *GUARDED).returncode == 3
    assert sorted(item.args["euros"] for item in pending()) == [1, 9]
    assert longrein("threads", "deny", "t", first, *GUARDED).returncode == 3
    assert [item.args["euros"] for item in pending()] == [9]


@posix_only
@pytest.mark.parametrize("name", ["run", "resume", "approve"])
def test_a_terminal_is_asked(begin, name):
    prompt = "pay 1 2 then pay 3"
    if name != "run":
        begin(prompt)
    with Terminal(*(("run", prompt) if name == "run" else ("threads", name, "t")), *SHOP) as terminal:
        for euros, answer in (1, "y"), (2, "not today"), (3, ""):
            terminal.expect(f'wants to call pay {{"euros":{euros}}}')
            terminal.answer(f"{answer}\r")
        assert (terminal.wait(), payments()) == (0, ["1"])
    assert "Reason: not today" in terminal.text


@posix_only
def test_ctrl_c_at_a_question_leaves_it_pending(begin):
    ids = begin("pay 1")
    with Terminal("threads", "resume", "t", *SHOP) as terminal:
        terminal.answer(CTRL_C)
        assert (terminal.wait(), [item.id for item in pending()]) == (130, ids)


@posix_only
def test_keys_typed_before_a_question_do_not_answer_it(folder):
    with Terminal("run", "wait go then pay 1", *SHOP) as terminal:
        terminal.expect("-> wait_for_file")
        terminal.type("y\r")
        terminal.expect("y\r\n")
        (folder / "go").touch()
        terminal.answer("n\r")
        assert (terminal.wait(), payments()) == (0, [])


@posix_only
def test_the_slower_of_two_approvals_passes_no_later_breakpoint(begin):
    [id] = begin("pay 1", agent="reviewed")
    with Terminal("threads", "approve", "t", *REVIEWED) as terminal:
        terminal.expect("Allow it?")
        assert longrein("threads", "approve", "t", id, *REVIEWED).returncode == 3
        terminal.type("y\r")
        terminal.expect("is paused at completion")
        assert ([item.point for item in pending()], payments()) == (["completion"], ["1"])
