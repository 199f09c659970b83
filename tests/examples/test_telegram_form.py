"""The form bot, against the stand-in for the Bot API."""

import asyncio
import random
import time
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
import pytest

from everwatch import EverwatchError, Fatal
from everwatch.testing import Trial
from examples.telegram_form.bot import telegram_form
from examples.telegram_form.bot_api import BotApi
from examples.telegram_form.form import QUESTIONS
from tests.harness import eventually

TOKEN = "1:not-a-real-token"
ASKING = {question.text: name for name, question in QUESTIONS.items()}


def question_of(message):
    return ASKING.get(message["text"].splitlines()[-1])


def wishes(rng):
    courier = {"handover": "Courier", "street": f"{rng.random()} Road", "city": f"{rng.random()}"}
    handover = rng.choice([courier, {"handover": "Pickup"}])
    return {"name": f"<{rng.random()}>", "size": rng.choice("SML"), **handover}


async def fill_in(chat, wanted, rng):
    """Answers the latest question, often twice, and presses buttons of closed questions."""
    chat.type("/start")
    message, backs = None, rng.choice([0, 0, 1])
    while question := question_of(message := await chat.after(message)):
        turn = message.get("reply_markup")
        closed = [m for m in chat.received if m.get("reply_markup") not in (None, turn)]
        if closed and rng.random() < 0.2:
            old = rng.choice(closed)
            chat.click(old, rng.choice(rng.choice(old["reply_markup"]["inline_keyboard"]))["text"])
        value = wanted.get(question, "Yes")
        if question == "confirm" and backs:
            value, backs = "Back", 0
        for _ in range(2 if rng.random() < 0.25 else 1):
            chat.click(message, value) if QUESTIONS[question].choices else chat.type(value)


@asynccontextmanager
async def bot(token=TOKEN, expect=(), state=None, **params):
    async with BotApi([TOKEN]) as api:
        params = {"token": "${secret:token}", "api": api.url, "poll": 1, **params}
        options = {"secrets": {"token": token}, "expect": expect, "state": state}
        async with asyncio.timeout(20), Trial(telegram_form, params, **options) as trial:
            yield trial, api, api.accounts[TOKEN]


async def reach(chat, *answers):
    chat.type("/start")
    message = await chat.after(chat.received[-1] if chat.received else None)
    for value in answers:
        chat.click(message, value) if QUESTIONS[question_of(message)].choices else chat.type(value)
        message = await chat.after(message)
    return message


def refusals(trial, chat=1):
    return [each["reason"] for each in trial.state[f"flow/form/{chat}"].get("refused", ())]


async def test_a_double_click_an_old_button_and_a_repeated_text_skip_nothing():
    async with bot() as (trial, _, account):
        size = await reach(chat := account.chat(1), "Me")
        chat.click(size, "M")
        chat.click(size, "M")
        handover = await chat.after(size)
        chat.click(size, "Back")
        chat.click(handover, "Courier")
        street = await chat.after(handover)
        chat.type("1 Road")
        chat.type("1 Road")
        assert question_of(await chat.after(street)) == "city"
        assert refusals(trial) == ["stale"] * 3
        assert account.notes == ["That question is closed."] * 2


async def test_back_follows_the_path_taken_and_forgets_its_answers():
    async with bot() as (trial, _, account):
        message = await reach(chat := account.chat(1), "Me", "M", "Courier", "1 Road", "Lyon")
        for expected in ("city", "street", "handover"):
            chat.click(message, "Back")
            chat.click(message, "Back")
            message = await chat.after(message)
            assert question_of(message) == expected
        chat.click(message, "Pickup")
        chat.click(await chat.after(message), "Yes")
        [form] = await trial.until(lambda: trial.data("form.completed"))
        assert form == {"chat": 1, "answers": {"name": "Me", "size": "M", "handover": "Pickup"}}


async def test_an_answer_that_does_not_fit_is_asked_again_and_start_begins_afresh():
    async with bot() as (trial, _, account):
        (chat := account.chat(1)).type("hello")
        assert "/start" in (await chat.after(None))["text"]
        size = await reach(chat, "Me")
        chat.type("XXL")
        assert question_of(await chat.after(size)) == "size"
        assert refusals(trial) == ["does not fit the question"]
        await reach(chat)
        assert not any(trial.state["flow/form/1"]["data"].values())


async def test_a_silent_form_is_abandoned_and_leaves_only_its_flow():
    async with bot(patience=0.3) as (trial, _, account):
        await reach(account.chat(1))
        await trial.until(lambda: list(trial.state) == ["flow/form/1"])
        assert trial.state["flow/form/1"]["state"] == "abandoned"
        # With the offset gone, update ids may start anew lower down.
        account.next_update = 5
        assert question_of(await reach(account.chat(2))) == "name"


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("skip", range(10))
async def test_a_crash_at_any_commit_loses_no_answer(when, skip):
    rng = random.Random(skip)
    wanted = wishes(rng)
    async with bot() as (trial, _, account):
        getattr(trial, f"crash_{when}_commit")(skip)
        await fill_in(account.chat(1), wanted, rng)
        assert trial.data("form.completed") == [{"chat": 1, "answers": wanted}]
        assert trial.epoch == 2


async def test_it_waits_as_long_as_a_429_asks_and_a_blocked_chat_holds_up_no_other():
    async with bot() as (trial, api, account):
        account.chat(1).blocked = True
        account.chat(1).type("/start")
        account.flood(600)
        await trial.until(lambda: trial.delays)
        account.flood(0)
        assert question_of(await reach(account.chat(2))) == "name"
        assert min(trial.delays) > 500
        assert api.refused[429] and api.refused[403] == 1


async def test_a_second_poller_gets_the_first_a_409_which_it_outlives():
    async with bot(expect=EverwatchError) as (trial, api, account):
        await reach(account.chat(1))

        async def displaced():
            async with aiohttp.request("POST", f"{api.url}/bot{TOKEN}/getUpdates", json={}):
                return trial.errors

        assert "Conflict" in str((await eventually(displaced))[0])
        assert question_of(await reach(account.chat(2), "Me")) == "size"


async def test_a_wrong_token_is_fatal_and_is_shown_nowhere():
    async with bot(token="2:another-wrong-one", expect=Fatal) as (trial, _, _):
        assert await trial.finished() == "failed"
        assert "Unauthorized" in trial.reason
        assert "another-wrong" not in trial.reason + "".join(trial.logs)


async def test_a_wrong_base_url_does_not_show_the_token():
    async with BotApi([]) as other, bot(api=f"{other.url}/x", expect=Exception) as (trial, _, _):
        await trial.until(lambda: trial.logs)
        assert "404" in trial.logs[0]
        assert "not-a-real" not in trial.reason + "".join(trial.logs)


async def test_50_bots_with_20_chats_each_through_failovers(fleet):
    tokens = {f"bot{n}": f"{n}:token-of-bot-{n}" for n in range(50)}
    env = {f"EVERWATCH_SECRET_{name.upper()}": token for name, token in tokens.items()}
    options = {"imports": ["examples.telegram_form.bot", "tests.flows.kinds"], "env": env}
    _, *services = await asyncio.gather(
        fleet.manager(), *(fleet.service(name, **options) for name in "ab")
    )
    client, wanted, users = fleet.client, {}, []
    await client.create("forms", "recorder", subscribes=["form.completed"])
    async with BotApi(tokens.values()) as api, asyncio.timeout(200), asyncio.TaskGroup() as group:
        defaults = {"kind": "telegram_form", "params": {"api": api.url}}
        bots = [
            {"name": name, "params": {"token": f"${{secret:{name}}}"}, "secrets": [name]}
            for name in tokens
        ]
        await client.apply(bots, defaults=defaults)
        began, accounts = time.monotonic(), list(api.accounts.values())
        for name, token in tokens.items():
            for id in range(1, 21):
                rng, chat = random.Random(f"{name}/{id}"), api.accounts[token].chat(id)
                wanted[name, id] = wishes(rng)
                users.append(group.create_task(fill_in(chat, wanted[name, id], rng)))

        def messages():
            return sum(len(chat.received) for each in accounts for chat in each.chats.values())

        for n in range(1, 5):
            await eventually(lambda n=n: messages() > 1200 * n, 60)
            accounts[n].flood(1)
            busiest = Counter(o.service for o in await client.list()).most_common(1)[0][0]
            await next((s for s in services if s.name == busiest), services[-1]).kill()
            assert not all(user.done() for user in users)
            services.append(await fleet.service(f"s{n}", wait=False, **options))
    print(f"1,000 forms took {time.monotonic() - began:.0f} s and {messages()} messages")

    async def completed():
        forms = (await client.state("forms")).values()
        assert len(forms) == 1000
        return {(form["source"], form["data"]["chat"]): form["data"]["answers"] for form in forms}

    assert await eventually(completed) == wanted
    closed = sum(len(account.notes) for account in accounts)
    moves = sum([len({t.epoch for t in await client.history(name)} - {0}) - 1 for name in tokens])
    print(closed, "clicks refused;", moves, "moves; errors:", dict(api.refused))
    assert closed > 1000 and api.refused[429] and not api.refused[409]
    assert not any(token in node.output() for node in fleet.nodes for token in tokens.values())
