def test_a_subscription_tells_of_others_matches_until_it_is_ended(hcom):
    hcom.join("nova", "luna")
    made = hcom.json("events", "sub", "--search", "deployed", "--name", "nova")
    assert hcom.json("events", "sub", "--search", "deployed", "--name", "nova") == made
    hcom("send", "@bigboss", "--name", "nova", "I deployed")
    hcom("send", "@bigboss", "--name", "luna", "unrelated")
    hcom("send", "@bigboss", "--name", "luna", "we deployed")
    (notice,) = hcom.mail("nova")
    assert notice["from"] == "hcom"
    assert "we deployed" in notice["text"]
    hcom("events", "unsub", made["id"], "--name", "nova")
    hcom("send", "@bigboss", "--name", "luna", "deployed again")
    assert hcom.mail("nova", wait=0) == []


def test_once_ends_itself_and_a_name_follows_a_new_agent(hcom):
    hcom.join("luna")
    hcom("events", "sub", "--from", "luna", "--type", "message", "--once")
    hcom("stop", "luna")
    hcom.join("luna", "rex")
    hcom("send", "@rex", "--name", "luna", "one")
    hcom("send", "@rex", "--name", "luna", "two")
    assert len(hcom.mail()) == 1
    assert hcom.json("events", "sub", "list") == []


def test_auto_subscribe(hcom):
    hcom("start", "--as", "nova", env={"HCOM_AUTO_SUBSCRIBE": "created,stopped"})
    hcom.join("luna", "rex")
    assert [each["id"] for each in hcom.json("events", "sub", "--name", "luna")] == ["collision"]
    hcom("stop", "rex")
    assert [text.split(":")[0] for text in hcom.texts("nova")] == ["created", "created", "stopped"]
    assert hcom.mail("luna", wait=0) == []


def test_a_tag_follows_the_agents_that_have_it(hcom):
    hcom("start", "--as", "luna", "--tag", "dev")
    hcom.join("rex")
    hcom("events", "sub", "--from", "dev", "--type", "message")
    hcom("send", "@luna", "--name", "rex", "before")
    hcom("config", "-i", "rex", "tag", "dev")
    hcom("send", "@luna", "--name", "rex", "after")
    (notice,) = hcom.texts(wait=0)
    assert "after" in notice
